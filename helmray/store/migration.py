"""Gives the files of an earlier format the columns of this one, so that a folder of them scans as one table."""

import io

import polars as pl

from helmray.store.files import Files
from helmray.store.responses import Responses
from helmray.store.runs import Runs


def migrate(files: Files) -> None:
    """Each file is replaced whole, and readers take either kind, so this can be interrupted and begun again."""
    for model_id in sorted({name.split("/")[2] for name in files.sizes("store/responses", recursive=True)}):
        Responses(files, model_id).conform()
    runs = Runs(files)
    for run in runs.all():
        if (scores := runs.scan_instance_scores(run)) is None:
            continue
        place = f"instances/{run.name}.parquet"
        try:
            scores.sink_parquet(sink := io.BytesIO())
        except pl.exceptions.PolarsError:  # It is damaged. Without it, the run is scored again.
            files.delete(place)
        else:
            files.write(place, sink.getvalue())
