"""Keeps the tables and the report of a results folder in step with its runs."""

from collections.abc import Sequence
from dataclasses import asdict

from helmray.analysis.tables import TABLES, write_tables
from helmray.digests import code_fingerprint, digest
from helmray.report.site import INDEX
from helmray.store import Run, Store

_STAMP = "store/published.json"


def publish(store: Store, mend: bool = False) -> None:
    """Does nothing where nothing has changed, unless asked to `mend` files that may have been lost.

    Looks again afterwards, as another invocation may have added runs.
    """
    whole = not mend and all(store.files.exists(name) for name in (*TABLES, INDEX))
    published = store.files.read_json(_STAMP) if whole else None
    while (stamp := _stamp(runs := store.runs.all())) != published:
        from helmray.report.site.writing import write_report  # A rerun with nothing to do never loads it.

        store.files.delete(_STAMP)
        write_report(store, runs, *write_tables(store, runs))
        store.files.write_json(_STAMP, published := stamp)


def _stamp(runs: Sequence[Run]) -> str:
    states = [(run.name, run.started, run.scored or asdict(run)) for run in runs]
    return digest(states, code_fingerprint("analysis", "report"))
