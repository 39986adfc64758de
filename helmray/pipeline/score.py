"""Scores runs from their stored responses. A run whose responses and settings are unchanged is left alone."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import chain, groupby
from typing import Any

import polars as pl

from helmray.analysis.run_metrics import run_metrics
from helmray.digests import code_fingerprint, digest
from helmray.metrics.attempts import ATTEMPT, ScoredAttempts, metric_names
from helmray.metrics.registry import scorers_for
from helmray.metrics.scorer import Scoring
from helmray.pipeline.cluster import Cluster
from helmray.pipeline.publish import publish
from helmray.records import response_key
from helmray.store import Run, Store
from helmray.store.plans import Plan

log = logging.getLogger("helmray")

# The responses from which starting Ray to score the rest pays.
_WORTH_SPREADING = 60_000


@dataclass(frozen=True)
class ScoringJob:
    run: Run
    plan: Plan
    # The rows of the model's index that answer the plan, and the errors of the requests that have none.
    index: pl.DataFrame
    errors: Mapping[str, str]
    profiles: Mapping[str, Any]

    def fingerprint(self) -> str:
        """Responses never change, so their number and their times of birth identify them."""
        settings = asdict(replace(self.run, started=0.0, scored=None, instances_id=None, prompts_id=None))
        births = (self.index["created"].dt.epoch("us") % 2**31).sum()
        versions = [scorer.version for scorer in scorers_for(self.run.adapter, self.run.scorers)]
        code = code_fingerprint("metrics", "analysis")
        return digest(settings, self.index.height, births, len(self.errors), dict(self.profiles), versions, code)


def score_runs(store: Store, runs: Sequence[Run], cluster: Cluster, stopped: Mapping[str, str] | None = None) -> None:
    """Scores those of the runs that have changed. `stopped` says, by model id, why requests went unanswered."""
    jobs, queries = _jobs(store, runs, stopped or {}), 0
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
            asked = store.plans.outline(plan).select("digest").unique(maintain_order=True)
            unanswered = asked.join(index, on="digest", how="anti", maintain_order="left")["digest"]
            errors = {name: failures().get(name) or stopped.get(model_id, "not run") for name in unanswered}
            job = ScoringJob(run, plan, index.join(asked, on="digest", how="semi"), errors, profiles)
            # Scores of generated code stand without being permitted anew, for as long as nothing else changes.
            permitted = replace(job, run=replace(run, options={**run.options, "allow_code_execution": True}))
            if not (old and run.name in has_instances and old.scored in (job.fingerprint(), permitted.fingerprint())):
                yield job


def score_run(store: Store, job: ScoringJob) -> None:
    run = job.run
    scoring = Scoring(run.adapter, run.options, {**run.model_facts, "profiles": job.profiles})
    scored = ScoredAttempts(scorers_for(run.adapter, run.scorers), scoring)
    errors = {response_key(run.model_id, name): error for name, error in job.errors.items()}
    instances, prompts = _SetDigest(), _SetDigest()
    for shard in range(len(job.plan.shards)):
        queries = store.plans.queries(job.plan, shard)
        wanted = job.index.filter(pl.col("digest").is_in([name for name, _ in queries]))
        responses = store.responses(run.model_id).read(wanted)
        scored.add(
            [(response_key(run.model_id, name), query) for name, query in queries],
            {response_key(run.model_id, name): response for name, response in responses.items()},
            errors,
        )
        instances.add({(q.instance.id, q.instance.input) for _, q in queries if q.instance.perturbation is None})
        prompts.add({q.request.prompt for _, q in queries if q.instance.perturbation is None})
    kinds = {each["name"]: each["kind"] for each in run.perturbations}
    store.runs.write(
        replace(run, scored=job.fingerprint(), instances_id=instances.hex(), prompts_id=prompts.hex()),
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
    """A row for each attempt and metric. An attempt without scores gets one row, of the main metric."""
    names = metric_names(attempts)
    unscored = pl.all_horizontal(pl.lit(True), *(pl.col(name).is_null() for name in names))
    parts = [attempts.lazy().select(*ATTEMPT, metric=pl.lit(name), value=name).drop_nulls("value") for name in names]
    blank = {"metric": pl.lit(run.main_metric, pl.String), "value": pl.lit(None, pl.Float64)}
    parts.append(attempts.lazy().filter(unscored).select(ATTEMPT.names()).with_columns(**blank))
    labels = {"model": run.model, "source": run.source, "scenario": run.scenario, "entry": run.entry}
    file = io.BytesIO()
    rows = pl.concat(parts, parallel=False)
    rows.select(*(pl.lit(value).alias(key) for key, value in labels.items()), pl.all()).sink_parquet(file)
    return file.getvalue()
