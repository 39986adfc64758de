"""Mean win rates: how often a model beats another on a column of the headline table."""

import polars as pl

_COLUMN = ["category", "scenario", "metric"]


def win_rates(headline: pl.DataFrame) -> pl.DataFrame:
    score = pl.when("lower_is_better").then(-pl.col("value")).otherwise("value")
    return (
        headline.drop_nulls("value")
        .filter(pl.len().over(_COLUMN) > 1)
        .with_columns(win=((score.rank("average") - 1) / (pl.len() - 1)).over(_COLUMN))
        .group_by("model", "source", "category")
        .agg(mean_win_rate=pl.col("win").mean(), n_columns=pl.len())
        .sort("category", "model", "source")
    )
