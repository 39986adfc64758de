"""Reads what a run left, as a user would."""

import json
from pathlib import Path

import polars as pl

TIMINGS = "runtime|batch_size"


def summary(folder="results"):
    return json.loads(Path(folder, "summary.json").read_text())


def counts(folder="results", model=None):
    """Requests planned, reused, executed and failed."""
    found = summary(folder)["models"][model] if model else summary(folder)["requests"]
    return found["planned"], found["reused"], found["executed"], found["failed"]


def table(name, folder="results", **where):
    frame = pl.read_parquet(Path(folder, f"{name}.parquet"))
    return frame.filter(pl.lit(True), *(pl.col(key).eq_missing(value) for key, value in where.items()))


def scores(folder="results"):
    """All of metrics.parquet that does not depend on the clock."""
    return table("metrics", folder).filter(~pl.col("metric").str.contains(TIMINGS))


def stored(folder="results"):
    return pl.read_parquet(Path(folder, "store/responses/**/*.parquet"))
