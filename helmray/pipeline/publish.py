"""Keeps the tables at the top of a results folder in step with its runs."""

from collections.abc import Sequence
from dataclasses import asdict

from helmray.analysis.tables import TABLES, write_tables
from helmray.digests import code_fingerprint, digest
from helmray.store import Run, Store

_STAMP = "store/published.json"


def publish(store: Store) -> None:
    """Does nothing where nothing has changed. Looks again afterwards, as another invocation may have added runs."""
    published = store.files.read_json(_STAMP) if all(store.files.exists(name) for name in TABLES) else None
    while (stamp := _stamp(runs := store.runs.all())) != published:
        store.files.delete(_STAMP)
        write_tables(store, runs)
        store.files.write_json(_STAMP, published := stamp)


def _stamp(runs: Sequence[Run]) -> str:
    states = [(run.name, run.scored or asdict(run)) for run in runs]
    return digest(states, code_fingerprint("analysis", "report"))
