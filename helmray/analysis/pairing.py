"""Lines up two models' runs and instances, so that like is compared with like."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from helmray.analysis.headline import headline_runs
from helmray.errors import InputError, unknown
from helmray.options import model_target
from helmray.store import Run, Store

_SOURCES = ("run", "imported", "published")


class Pair(NamedTuple):
    """Two runs of the same data and prompts, and their rows of `instances/` on the instances that both were given."""

    a: Run
    b: Run
    scores_a: pl.DataFrame
    scores_b: pl.DataFrame


def runs_of(runs: Sequence[Run], label: str) -> list[Run]:
    """The runs of `NAME` or `NAME@SOURCE`. A bare name means its live runs, where it has any."""
    known = {f"{run.model}@{run.source}" for run in runs}
    tried = [label, *(f"{name}@{source}" for name in (label, model_target(label)) for source in _SOURCES)]
    if (found := next((each for each in tried if each in known), None)) is None:
        raise unknown("model", label, sorted({run.model for run in runs}))
    if found.endswith("@published"):
        raise InputError(f"{label} has published figures only, with no instances to pair. See `helmray results`.")
    return [run for run in runs if f"{run.model}@{run.source}" == found]


def paired_runs(runs_a: Sequence[Run], runs_b: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Of two models' runs of one scenario, those of the subsets, the variant and the protocol that both have."""
    shared = set.intersection(*({_asked(run) for run in runs if not run.skipped} for runs in (runs_a, runs_b)))
    a, b = ([run for run in runs if not run.skipped and _asked(run) in shared] for runs in (runs_a, runs_b))
    pairs = []
    for run in headline_runs(a) if shared else ():
        alike = [other for other in b if _asked(other) == _asked(run)]
        pairs.append((run, headline_runs(alike)[0]))
    return pairs


def _asked(run: Run) -> tuple[str, str, str]:
    return run.subset, run.variant, run.protocol


def read_pair(store: Store, a: Run, b: Run) -> Pair | None:
    """None where they have no instance in common."""
    scores_a, scores_b = store.runs.instance_scores(a), store.runs.instance_scores(b)
    if scores_a is None or scores_b is None:
        return None
    scores_a, scores_b = (each.filter(split=a.main_split).drop("response_keys") for each in (scores_a, scores_b))
    keys = ["instance_id", "trial"]
    shared = scores_a.select(keys).unique().join(scores_b.select(keys), on=keys, how="semi")
    if a.instances_id != b.instances_id and (a.data_fingerprint is None or a.data_fingerprint != b.data_fingerprint):
        # An id is a place in the data, so in other data it may be another instance.
        same = {name for name, _ in _inputs(store, a) & _inputs(store, b)}
        shared = shared.filter(pl.col("instance_id").is_in(list(same)))
    if shared.is_empty():
        return None
    return Pair(a, b, *(each.join(shared, on=keys, how="semi", maintain_order="left") for each in (scores_a, scores_b)))


def _inputs(store: Store, run: Run) -> set[tuple[str, str]]:
    if (plan := store.plans.get(run.plan_id or "")) is None:
        return set()
    queries = (query for shard in range(len(plan.shards)) for _, query in store.plans.queries(plan, shard, trial=0))
    return {(query.instance.id, query.instance.input) for query in queries if query.instance.perturbation is None}
