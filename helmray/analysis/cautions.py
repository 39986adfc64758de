"""What makes a ranking less fair than it looks: unequal columns, counts, instances and prompts."""

import polars as pl

from helmray.analysis.headline import CATEGORIES, COMPARABLE, MODEL, labels

# A cell is small beside another with this many times its instances.
_UNEQUAL = 4

# Each takes the models and the scenarios concerned.
_MESSAGES = {
    "different columns": "Models are ranked on different columns ({categories}). Some columns lack {models}.",
    "not comparable": "Left out of the ranking, as no other model has the same metric, prompts and instrument: "
    "{categories} of {models} on {scenarios}.",
    "different protocols": "Scores of different protocols are not ranked together. To join them, run {models} on "
    "{scenarios} again with no --protocol, or run the others with --protocol helm.",
    "contaminated": "Left out of the ranking, as the model was trained on the test data: {models} on {scenarios}.",
    "unequal counts": f"Very unequal counts: under 1/{_UNEQUAL} of another model's instances for "
    "{models} on {scenarios}.",
    "incomplete": "Incomplete cells are ranked on the instances that were answered: {models} on {scenarios}.",
    "mixed versions": "The cells of {models} come from different weights or settings (see model_id). "
    "Run every entry again to have one version.",
    "different instances": "Models were given different instances of {scenarios}.",
    "different prompts": "Live and imported runs had different prompts on {scenarios}.",
    "different perturbations": "Models were given different perturbations ({categories}) on {scenarios}.",
}


def ranked_cells(headline: pl.DataFrame) -> pl.DataFrame:
    """The cells that win rates count: measured, not strongly contaminated, and with another to compare with."""
    return _usable(headline).filter(pl.len().over(COMPARABLE) > 1)


def cautions(headline: pl.DataFrame) -> pl.DataFrame:
    """A row for each `model`, `source`, `category`, `scenario` and `caution` that applies to it."""
    measured, usable, ranked = headline.drop_nulls("value"), _usable(headline), ranked_cells(headline)
    columns = pl.struct(COMPARABLE).n_unique()
    rivals = pl.struct(MODEL).n_unique().over("category", "scenario") > 1
    live, imported = pl.col("source") == "run", pl.col("source") == "imported"
    # Windows differ, so two models' prompts may. One match with an imported run shows that the recipe is the same.
    unmatched = live & imported.any().over(COMPARABLE) & ~imported.any().over(*COMPARABLE, "prompts_id")
    changed = pl.col("prompts_id").n_unique().over(*COMPARABLE, "model") > 1
    ids, mixed = pl.col("model_id"), pl.col("protocol").n_unique().over("scenario") > 1

    def differs(name: str) -> pl.Expr:
        return pl.col(name).is_not_null() & (pl.col(name).drop_nulls().n_unique().over(COMPARABLE) > 1)

    found = {
        "different columns": ranked.filter(pl.len().over(*MODEL, "category") < columns.over("category")),
        "not comparable": usable.filter(pl.len().over(COMPARABLE) == 1, rivals, ~mixed, pl.col("category") != "bias"),
        "different protocols": usable.filter(mixed, protocol="helm"),
        "contaminated": measured.filter(pl.col("contamination") == "strong", rivals),
        "unequal counts": ranked.filter(pl.col("n") * _UNEQUAL < pl.col("n").max().over(COMPARABLE)),
        "incomplete": ranked.filter(~pl.col("complete")),
        "mixed versions": measured.filter(live, ids.str.contains("+", literal=True) | (ids.n_unique().over(MODEL) > 1)),
        "different instances": ranked.filter(differs("instances_id")),
        "different prompts": ranked.drop_nulls("prompts_id").filter(unmatched | changed),
        "different perturbations": ranked.filter(differs("perturbations")),
    }
    rows = (cells.select(*MODEL, "category", "scenario", caution=pl.lit(name)) for name, cells in found.items())
    return pl.concat(rows).drop_nulls("model").unique().sort(pl.all())


def caution_messages(headline: pl.DataFrame) -> list[str]:
    """The `cautions` as sentences, one for each kind that occurs."""
    found, names = cautions(headline), labels(headline)
    return [
        message.format(
            models=some([names[each] for each in rows.select(MODEL).unique().sort(MODEL).iter_rows()]),
            scenarios=some(sorted(rows["scenario"].unique())),
            categories=", ".join(each for each in CATEGORIES if each in rows["category"]),
        )
        for name, message in _MESSAGES.items()
        if (rows := found.filter(caution=name)).height
    ]


def some(names: list[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    if len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more"


def _usable(headline: pl.DataFrame) -> pl.DataFrame:
    return headline.filter(pl.col("value").is_not_null(), pl.col("contamination").ne_missing("strong"))
