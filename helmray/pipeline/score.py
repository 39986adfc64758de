"""Scores runs from their stored responses. A run whose responses and settings are unchanged is left alone."""

import gc
import io
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import chain, groupby
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from helmray.analysis.run_metrics import run_metrics
from helmray.digests import code_fingerprint, digest
from helmray.errors import HelmrayError
from helmray.metrics.attempts import ATTEMPT, Keyed, ScoredAttempts, attempt_of, group_queries, metric_names
from helmray.metrics.judges import KINDS, Judge, case_key, chosen_judge, find_judge
from helmray.metrics.registry import register, scorers, scorers_for
from helmray.metrics.scorer import Case, Judged, Scorer, Scoring
from helmray.pipeline.cluster import Cluster
from helmray.pipeline.judging import run_judge
from helmray.pipeline.publish import publish
from helmray.records import Response, response_key
from helmray.store import Run, Store
from helmray.store.plans import Plan
from helmray.store.verdicts import Verdicts

log = logging.getLogger("helmray")

# The responses from which starting Ray to score the rest pays.
_WORTH_SPREADING = 200_000
_ATTEMPTS_AT_ONCE = 4096
# The responses whose texts are gathered for one pool of judges.
_JUDGED_AT_ONCE = 300_000


@dataclass(frozen=True)
class ScoringJob:
    run: Run
    plan: Plan
    # The rows of the model's index that answer the plan, and the errors of the requests that have none.
    index: pl.DataFrame
    errors: Mapping[str, str]
    profiles: Mapping[str, Any]
    # By scorer: its judge, or why that cannot be had, and then what it said.
    judges: Mapping[str, Judge | str] = field(default_factory=dict)
    judged: Mapping[str, Judged] = field(default_factory=dict)
    # The run's scorers that come from plugins, which a worker has not loaded.
    plugins: Sequence[Scorer] = ()

    def fingerprint(self) -> str:
        """Of all but the judges. Responses never change, so their number and their times of birth identify them."""
        scorers = {s.name: s.version or s.library_version for s in scorers_for(self.run.adapter, self.run.scorers)}
        options = {key: value for key, value in self.run.options.items() if key in scorers or key not in KINDS}
        settings = replace(self.run, options=options, started=0.0, scored=None, instances_id=None, prompts_id=None)
        births = int((self.index["created"].to_physical().to_numpy() % 2**31).sum())
        code = code_fingerprint("metrics", "analysis")
        return digest(asdict(settings), len(self.index), births, len(self.errors), dict(self.profiles), scorers, code)

    def stamp(self) -> str:
        """What the scores are made from. A judge that failed leaves another stamp, so it is tried again."""
        return "-".join([self.fingerprint(), *(j.id if isinstance(j, Judge) else "" for j in self.judges.values())])

    def is_done(self, stamp: str) -> bool:
        """A judge that is out of reach today does not take away the scores that it gave before."""
        ours, theirs = self.stamp().split("-"), stamp.split("-")
        return len(ours) == len(theirs) and all(a in ("", b) for a, b in zip(ours, theirs, strict=True))

    def shards(self, store: Store) -> Iterator[tuple[list[Keyed], dict[str, Response]]]:
        """Each shard's queries, and the responses that they have."""
        model_id = self.run.model_id
        for shard in range(len(self.plan.shards)):
            queries, wanted = store.plans.queries(self.plan, shard), self.index
            if len(self.plan.shards) > 1:
                wanted = wanted.filter(pl.col("digest").is_in([name for name, _ in queries]))
            responses = store.responses(model_id).read(wanted)
            yield (
                [(response_key(model_id, name), query) for name, query in queries],
                {response_key(model_id, name): response for name, response in responses.items()},
            )


def score_runs(store: Store, runs: Sequence[Run], cluster: Cluster, stopped: Mapping[str, str] | None = None) -> None:
    """Scores those of the runs that have changed. `stopped` says, by model id, why requests went unanswered."""
    jobs, queries = _with_verdicts(store, _jobs(store, runs, stopped or {}), cluster), 0
    for job in jobs:
        queries += job.index.height
        if queries > _WORTH_SPREADING and len(runs) > 1:
            for _ in cluster.spread(score_run, chain([job], jobs)):
                pass
        else:
            score_run(store, job)


def rescore(store: Store, options: Mapping[str, Any] | None = None, address: str | None = None) -> None:
    """Brings every run of a store up to date with these options and this release's metrics. No model is called."""
    runs = [replace(run, options={**run.options, **(options or {})}) for run in store.runs.all() if run.plan_id]
    with Cluster(store, address) as cluster:
        score_runs(store, runs, cluster)
    publish(store)


def _jobs(store: Store, runs: Sequence[Run], stopped: Mapping[str, str]) -> Iterator[ScoringJob]:
    """The jobs that need doing, with one model's index in memory at a time."""
    before = {run.name: run for run in store.runs.all()}
    has_instances = store.runs.with_instance_scores()
    judge = cache(_judge)
    for model_id, own in groupby(sorted(runs, key=lambda run: run.model_id), key=lambda run: run.model_id):
        responses, profiles = store.responses(model_id), store.profiles(model_id)
        index, failures = responses.index(), cache(responses.failures)
        for run in own:
            old = before.get(run.name)
            if run.plan_id is None:
                # Data that is out of reach today does not take away the scores that it gave before.
                if old is None or old.model_id != run.model_id or (old.skipped and old.skipped != run.skipped):
                    store.runs.write(run)
                continue
            if (plan := store.plans.get(run.plan_id)) is None:
                log.warning(
                    f"The plan of {run.entry} is gone, so {run.model} keeps its scores. Run it again to mend that."
                )
                continue
            if absent := [name for name in run.scorers if name not in scorers()]:
                log.warning(
                    f"{run.model} keeps its scores on {run.entry}, as the metric {absent[0]} is a plugin's. "
                    "To score it again, add --plugin FILE."
                )
                continue
            asked = store.plans.outline(plan).select("digest").unique(maintain_order=True)
            unanswered = asked.join(index, on="digest", how="anti", maintain_order="left")["digest"]
            errors = {name: failures().get(name) or stopped.get(model_id, "not run") for name in unanswered}
            kinds = [each.name for each in scorers_for(run.adapter, run.scorers) if each.name in KINDS]
            texts = {kind: text for kind in kinds if (text := chosen_judge(kind, run.options))}
            judges = {kind: judge(kind, text) for kind, text in texts.items()}
            run = replace(run, options={**run.options, **texts})
            job = ScoringJob(run, plan, index.join(asked, on="digest", how="semi"), errors, profiles, judges)
            job = replace(job, plugins=[scorers()[name] for name in run.scorers if scorers()[name].version])
            # Scores of generated code stand without being permitted anew, for as long as nothing else changes.
            permitted = replace(job, run=replace(run, options={**run.options, "allow_code_execution": True}))
            stamp = old.scored if old and run.name in has_instances else None
            if not (stamp and (job.is_done(stamp) or permitted.is_done(stamp))):
                yield job


def _judge(kind: str, text: str) -> Judge | str:
    try:
        return find_judge(kind, text)
    except HelmrayError as error:
        return str(error)


def _with_verdicts(store: Store, jobs: Iterable[ScoringJob], cluster: Cluster) -> Iterator[ScoringJob]:
    """Holds back the jobs that have judges, so that one pool serves many of them."""
    waiting: list[ScoringJob] = []
    for job in jobs:
        if not job.judges:
            yield job
            continue
        waiting.append(job)
        if sum(len(each.index) for each in waiting) > _JUDGED_AT_ONCE:
            yield from _judged(store, waiting, cluster)
            waiting = []
    yield from _judged(store, waiting, cluster)


def _judged(store: Store, jobs: Sequence[ScoringJob], cluster: Cluster) -> Iterator[ScoringJob]:
    judges = {each.id: each for job in jobs for each in job.judges.values() if isinstance(each, Judge)}
    asked = [{j.id: _cases(store, job, j.kind) for j in job.judges.values() if isinstance(j, Judge)} for job in jobs]
    known, problems = {}, {}
    for name, judge in judges.items():
        cases = {key: case for each in asked for key, case in each.get(name, {}).items()}
        stored = Verdicts(store.files, name)
        known[name] = stored.read(list(cases))
        if missing := {key: case for key, case in cases.items() if key not in known[name]}:
            if problem := run_judge(judge, missing, cluster):
                problems[name] = problem
                log.error(f"{problem.rstrip('.')}. Its metrics are left blank, and the next run tries again.")
            known[name] |= stored.read(list(missing))
    for job, own in zip(jobs, asked, strict=True):
        outcomes, judged = dict(job.judges), {}
        for kind, each in job.judges.items():
            if isinstance(each, Judge) and own[each.id].keys() <= known[each.id].keys():
                judged[kind] = Judged(each.name, {key: known[each.id][key] for key in own[each.id]})
            else:
                outcomes[kind] = why = (
                    each if isinstance(each, str) else problems.get(each.id, "its verdicts were lost")
                )
                judged[kind] = Judged(problem=why)
        yield replace(job, judges=outcomes, judged=judged)


def _cases(store: Store, job: ScoringJob, kind: str) -> dict[str, Case]:
    cases_of = scorers()[kind].cases
    assert cases_of is not None
    attempts = (
        attempt_of(group, responses)
        for queries, responses in job.shards(store)
        for group in group_queries(queries, job.run.adapter)
    )
    return {case_key(case): case for attempt in attempts if attempt for case in cases_of(attempt)}


@contextmanager
def _lean() -> Iterator[None]:
    """Scoring makes many small objects and small matrices. Hunting cycles and idling BLAS threads double its cost."""
    from threadpoolctl import threadpool_limits

    was_on = gc.isenabled()
    gc.disable()
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        if was_on:
            gc.enable()


@_lean()
def score_run(store: Store, job: ScoringJob) -> None:
    run = job.run
    for plugin in job.plugins:
        register(plugin)
    scoring = Scoring(run.adapter, run.options, {**run.model_facts, "profiles": job.profiles}, job.judged)
    scored = ScoredAttempts(scorers_for(run.adapter, run.scorers), scoring)
    errors = {response_key(run.model_id, name): error for name, error in job.errors.items()}
    instances, prompts = _SetDigest(), _SetDigest()
    for queries, responses in job.shards(store):
        scored.add(queries, responses, errors)
        instances.add({(q.instance.id, q.instance.input) for _, q in queries if q.instance.perturbation is None})
        prompts.add({q.request.prompt for _, q in queries if q.instance.perturbation is None})
    kinds = {each["name"]: each["kind"] for each in run.perturbations}
    store.runs.write(
        replace(run, scored=job.stamp(), instances_id=instances.hex(), prompts_id=prompts.hex()),
        run_metrics(scored, kinds, run.pool_sub_splits),
        _instance_file(run, scored.frame()),
    )


class _SetDigest:
    """A digest of many values that depends on neither their order nor how they were split into shards."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def add(self, values: set[Any]) -> None:
        self._seen.update(int(digest(value)[:15], 16) for value in values)

    def hex(self) -> str:
        return digest(len(self._seen), sum(self._seen))


def _instance_file(run: Run, attempts: pl.DataFrame) -> bytes:
    """Made a slice at a time, as the rows take many times the memory that the attempts do."""
    file = io.BytesIO()
    tables = (_instance_rows(run, each).to_arrow() for each in attempts.iter_slices(_ATTEMPTS_AT_ONCE))
    first = next(tables)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    return file.getvalue()


def _instance_rows(run: Run, attempts: pl.DataFrame) -> pl.DataFrame:
    """A row for each attempt and metric. An attempt without scores gets one row, of the main metric."""
    names = metric_names(attempts)
    blank = np.full(len(attempts), np.nan)
    values = np.stack([*(attempts[name].to_numpy() for name in names), blank])
    kept = ~np.isnan(values)
    kept[-1] = ~kept.any(0)
    metrics, rows = np.nonzero(kept)
    labels = {"model": run.model, "source": run.source, "scenario": run.scenario, "entry": run.entry}
    return pl.DataFrame({"row": rows, "metric": metrics, "value": values[kept]}, nan_to_null=True).select(
        *(pl.lit(value).alias(key) for key, value in labels.items()),
        *(pl.lit(attempts[name]).gather("row") for name in ATTEMPT),
        pl.lit(pl.Series("metric", [*names, run.main_metric], pl.String)).gather("metric"),
        "value",
    )
