"""Decides which runs to score. A run whose responses and settings are unchanged is left alone."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, groupby
from typing import Any

from helmray.errors import HelmrayError
from helmray.metrics.judges import KINDS, Judge, chosen_judge, find_judge
from helmray.metrics.registry import scorers, scorers_for
from helmray.metrics.toxicity import DEFAULT_CLASSIFIER
from helmray.pipeline.cluster import Cluster
from helmray.pipeline.conversion import converted
from helmray.pipeline.publish import publish
from helmray.pipeline.scoring_job import ScoringJob, score_run
from helmray.pipeline.verdicts import with_verdicts
from helmray.prompts.adapter import Protocol
from helmray.store import Run, Store

log = logging.getLogger("helmray")

# The responses from which starting Ray to score the rest pays.
_WORTH_SPREADING = 200_000


def score_runs(store: Store, runs: Sequence[Run], cluster: Cluster, stopped: Mapping[str, str] | None = None) -> bool:
    """Scores those of the runs that have changed, and says whether every judge that was asked gave its verdicts.

    `stopped` says, by model id, why requests went unanswered.
    """
    judged, queries = True, 0

    def noted(job: ScoringJob) -> ScoringJob:
        nonlocal judged
        judged &= all(isinstance(each, Judge) for each in job.judges.values())
        return job

    jobs = map(noted, with_verdicts(store, _jobs(store, runs, stopped or {}), cluster))
    for job in jobs:
        queries += job.index.height
        if queries > _WORTH_SPREADING and len(runs) > 1:
            for _ in cluster.spread(score_run, chain([job], jobs)):
                pass
        else:
            score_run(store, job)
    return judged


def bring_forward(store: Store, runs: Sequence[Run]) -> None:
    """A cell shows the protocol that was used last, also where these runs were already scored under it."""
    stored = {run.name: run for run in store.runs.all()}
    latest: dict[tuple[str, ...], float] = {}
    for run in stored.values():
        other = (run.model, run.source, run.scenario, "helm" if run.adapter.standard else "standard")
        latest[other] = max(run.started, latest.get(other, 0.0))
    for run in runs:
        rival = latest.get((run.model, run.source, run.scenario, run.protocol))
        if rival is not None and (old := stored.get(run.name)) and old.started <= rival:
            store.runs.write_record(replace(old, started=max(time.time(), rival + 1e-3)), store.runs.metrics(old))


def rescore(
    store: Store, options: Mapping[str, Any] | None = None, address: str | None = None, protocol: Protocol | None = None
) -> bool:
    """Brings every run of a store up to date with these options and this release's metrics. No model is called.

    With a `protocol`, the replies of runs that had only the other one are scored under it too.
    """
    store.upgrade()
    runs = [replace(run, options={**run.options, **(options or {})}) for run in store.runs.all() if run.plan_id]
    runs += converted(runs, protocol, store.plans) if protocol else []
    with Cluster(store, address) as cluster:
        judged = score_runs(store, list({run.name: run for run in runs}.values()), cluster)
    bring_forward(store, [run for run in runs if run.protocol == protocol])
    publish(store)
    return judged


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
        if text == DEFAULT_CLASSIFIER:
            return f"its classifier, {text[3:].partition(',')[0]}, could not be downloaded. `helmray score` tries again"
        return str(error).removeprefix(f"{kind}: ")
