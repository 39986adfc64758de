"""Gathers all the runs of a store into the tables at its top, a model at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from helmray.analysis.headline import HEADLINE, headline, headline_runs
from helmray.analysis.win_rates import win_rates
from helmray.store import Run, Store
from helmray.store.files import from_parquet, to_parquet
from helmray.store.runs import RUN_METRICS

TABLES = ("metrics.parquet", "headline.parquet", "win_rates.parquet")


def write_tables(store: Store, runs: Sequence[Run]) -> None:
    sink = pa.BufferOutputStream()
    empty = _marked(Run(model="", model_id="", scenario="", entry="", main_metric=None), RUN_METRICS.to_frame())
    cells = [HEADLINE.to_frame()]
    with pq.ParquetWriter(sink, empty.to_arrow().schema, compression="zstd") as writer:
        for model_runs in _by_model(runs):
            metrics = dict(
                zip((r.name for r in model_runs), store.files.each(store.runs.metrics, model_runs), strict=True)
            )
            writer.write_table(pl.concat(_marked(run, metrics[run.name]) for run in model_runs).to_arrow())
            for _, scenario_runs in groupby(model_runs, key=lambda run: run.scenario):
                cells.append(headline([(run, metrics[run.name]) for run in headline_runs(list(scenario_runs))]))
    table = pl.concat(cells, rechunk=True)
    store.files.write("metrics.parquet", bytes(sink.getvalue()))
    store.files.write("headline.parquet", to_parquet(table.to_arrow()))
    store.files.write("win_rates.parquet", to_parquet(win_rates(table).to_arrow()))


def read_table(store: Store, name: str) -> pl.DataFrame:
    """One of `metrics`, `headline` and `win_rates`."""
    return pl.DataFrame(from_parquet(store.files.read(f"{name}.parquet")))


def _by_model(runs: Sequence[Run]) -> Iterator[list[Run]]:
    ordered = sorted(runs, key=lambda run: (run.model, run.source, run.scenario, run.entry))
    return (list(group) for _, group in groupby(ordered, key=lambda run: (run.model, run.source)))


def _marked(run: Run, metrics: pl.DataFrame) -> pl.DataFrame:
    used = {
        kind: ", ".join(each["name"] for each in run.perturbations if each["kind"] == kind) or "no perturbation"
        for kind in ("robustness", "fairness")
        if run.source != "published"
    }
    perturbations = pl.col("perturbation").replace_strict(used, default=None, return_dtype=pl.String)
    notes = pl.concat_str(
        perturbations, "measured_with", *map(pl.lit, run.data_notes), separator="; ", ignore_nulls=True
    )
    return metrics.with_columns(
        model=pl.lit(run.model),
        scenario=pl.lit(run.scenario),
        entry=pl.lit(run.entry),
        complete=pl.col("n_failed").fill_null(0) == 0,
        source=pl.lit(run.source),
        model_id=pl.lit(run.model_id),
        data_fingerprint=pl.lit(run.data_fingerprint, pl.String),
        pinned_data=pl.lit(run.pinned_data, pl.Boolean),
        measured_with=notes.replace("", None),
    ).select(
        *("model", "scenario", "entry", "split", "sub_split", "perturbation", "computed_on", "metric"),
        *("value", "n", "ci_low", "ci_high", "n_failed", "complete", "source", "model_id", "data_fingerprint"),
        *("pinned_data", "measured_with", "missing_reason"),
    )
