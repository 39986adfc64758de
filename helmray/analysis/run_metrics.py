"""From the scores of a run's attempts to its metrics: means, worst cases and pooled statistics, with intervals."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from helmray.analysis.intervals import interval, resamples
from helmray.metrics.attempts import ScoredAttempts, metric_names
from helmray.metrics.registry import describe
from helmray.metrics.scorer import Scorer, Unmeasurable
from helmray.store.runs import RUN_METRICS

CONTEXT = ["split", "sub_split", "perturbation", "computed_on"]
_ESTIMATES = pl.Schema(
    {
        **dict.fromkeys([*CONTEXT, "metric"], pl.String),
        "value": pl.Float64,
        "n": pl.Int64,
        "variance": pl.Float64,
        "trial_values": pl.List(pl.Float64),
    }
)


def run_metrics(scored: ScoredAttempts, kinds: Mapping[str, str], pool_sub_splits: bool = False) -> pl.DataFrame:
    """`kinds` says of each perturbation whether it tests robustness or fairness."""
    attempts = scored.frame().with_columns(failed=pl.col("error").is_not_null()).drop("response_keys", "error")
    if pool_sub_splits:
        pooled = attempts.with_columns(sub_split=pl.lit(None, pl.String))
        attempts = pl.concat([pooled, attempts.drop_nulls("sub_split")])
    names = metric_names(attempts.drop("failed"))
    perturbed = pl.when(pl.col("perturbation").is_not_null()).then(pl.lit("perturbed"))
    attempts = attempts.with_columns(computed_on=perturbed)
    views = attempts.select(*CONTEXT, "instance_id", "trial", "failed", *names)
    if scored.scoring.adapter.method != "language_modeling":
        views = pl.concat([views, *_paired_views(views, names, kinds)], how="diagonal")

    owners = {name: scorer for scorer in scored.scorers for name in scored.gave.get(scorer.name, ())}
    reasons = dict(scored.unmeasurable)
    rows = [
        dict(zip(CONTEXT, context, strict=True)) | row
        for context, group in attempts.partition_by(CONTEXT, as_dict=True).items()
        for row in _whole_context(group, scored, owners, reasons)
    ]
    estimates = pl.concat([_means(views, names), pl.DataFrame(rows, _ESTIMATES)])
    failed = views.group_by(CONTEXT).agg(
        n_failed=pl.col("instance_id").filter("failed").n_unique().cast(pl.Int64), all_failed=pl.col("failed").all()
    )
    facts = [_facts(name, owners.get(name), scored, reasons) for name in estimates["metric"].unique()]
    unanswered = pl.when("all_failed").then(pl.lit("every request failed"))
    return (
        estimates.sort(pl.col("value").is_null())
        .unique([*CONTEXT, "metric"], keep="first")
        .join(pl.DataFrame(facts, infer_schema_length=None), on="metric")
        .join(failed, on=CONTEXT, nulls_equal=True)
        .with_columns(
            *interval(), missing_reason=pl.when(pl.col("value").is_null()).then(unanswered.fill_null(pl.col("why")))
        )
        .select(RUN_METRICS.names())
        .cast(RUN_METRICS)
        .sort(*CONTEXT, "metric")
    )


def _paired_views(attempts: pl.DataFrame, names: list[str], kinds: Mapping[str, str]) -> Iterator[pl.DataFrame]:
    """The originals that have a copy, and each instance's worst score among its original and some of its copies."""
    pair = ["split", "sub_split", "instance_id", "trial"]
    originals = attempts.filter(pl.col("perturbation").is_null())
    failed = pl.col("failed").any()
    worst = [
        pl.when(~failed).then(pl.col(name).max() if describe(name).lower_is_better else pl.col(name).min())
        for name in names
    ]

    def labelled(frame: pl.DataFrame, perturbation: str, computed_on: str) -> pl.DataFrame:
        return frame.with_columns(perturbation=pl.lit(perturbation), computed_on=pl.lit(computed_on))

    for name in kinds:
        copies = attempts.filter(perturbation=name)
        paired = originals.join(copies, on=pair, how="semi", nulls_equal=True)
        yield labelled(paired, name, "original")
        yield labelled(pl.concat([paired, copies]).group_by(pair).agg(failed, *worst), name, "worst")
    for kind in ("robustness", "fairness"):
        copies = attempts.filter(pl.col("perturbation").is_in([name for name in kinds if kinds[name] == kind]))
        yield labelled(pl.concat([originals, copies]).group_by(pair).agg(failed, *worst), kind, "worst")


def _means(views: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """As in HELM, the mean over trials of each trial's mean. Its variance comes from the instances' totals."""
    if not names:
        return _ESTIMATES.to_frame()
    total, count = pl.col("total"), pl.col("count")
    frames = []
    for context, view in views.sort("instance_id", "trial").partition_by(CONTEXT, as_dict=True).items():
        long = view.lazy().unpivot(names, index=["instance_id", "trial"], variable_name="metric")
        values = (
            long.group_by("metric", "trial")
            .agg(pl.col("value").mean())
            .sort("trial")
            .group_by("metric")
            .agg(pl.col("value").mean(), trial_values=pl.col("value").drop_nulls())
        )
        variances = (
            long.group_by("metric", "instance_id", maintain_order=True)
            .agg(total=pl.col("value").sum(), count=pl.col("value").count())
            .group_by("metric")
            .agg(
                n=(count > 0).sum(),
                variance=(((total - count * total.sum() / count.sum()) / count.sum()) ** 2).sum(),
            )
        )
        labels = {key: pl.lit(value, pl.String) for key, value in zip(CONTEXT, context, strict=True)}
        frames.append(values.join(variances, on="metric").with_columns(**labels).collect(engine="in-memory"))
    return pl.concat(frames).select(_ESTIMATES.names()).cast(_ESTIMATES)


def _whole_context(
    attempts: pl.DataFrame, scored: ScoredAttempts, owners: dict[str, Scorer], reasons: dict[str, str]
) -> Iterator[dict[str, Any]]:
    """The pooled statistics of one context, and null rows for the scorers that gave nothing."""
    answered = attempts.filter(~pl.col("failed"))
    sizes = answered.group_by("trial").agg(pl.col("instance_id").n_unique()).sort("trial")["instance_id"].to_list()
    size = float(np.mean(sizes or [0]))
    yield {"metric": "num_instances", "value": size, "n": answered["instance_id"].n_unique(), "trial_values": sizes}
    for scorer in scored.scorers:
        rows = []
        if scorer.pooled and scorer.name not in scored.unmeasurable and set(scorer.needs) <= set(answered.columns):
            try:
                rows = list(_pooled(answered.drop_nulls(scorer.needs) if scorer.needs else answered, scorer))
            except Unmeasurable as reason:
                reasons[scorer.name] = str(reason)
        gave = [name for name in scored.gave.get(scorer.name, ()) if not name.startswith("_")]
        if not rows and not gave:
            rows = [{"metric": each.name, "n": 0} for each in scorer.metrics]
        for row in rows:
            owners.setdefault(row["metric"], scorer)
            yield row


def _pooled(attempts: pl.DataFrame, scorer: Scorer) -> Iterator[dict[str, Any]]:
    """A statistic of each trial, averaged over the trials. Its variance comes from resampling the instances."""
    if attempts.is_empty() or scorer.pooled is None:
        return
    attempts = attempts.with_columns(_instance=pl.col("instance_id").rank("dense") - 1)
    n = attempts["instance_id"].n_unique()
    trials = [
        (scorer.pooled(trial), trial["_instance"].to_numpy())
        for trial in attempts.sort("trial", maintain_order=True).partition_by("trial")
    ]

    def evaluate(weights: Any) -> dict[str, Any]:
        """For each metric, an array of trials by draws."""
        results = [statistic(weights[:, instances]) for statistic, instances in trials]
        undefined = np.full(len(weights), np.nan)
        arrays = {name: np.array([r.get(name, undefined) for r in results]) for each in results for name in each}
        return {name: np.where(np.isfinite(values), values, np.nan) for name, values in arrays.items()}

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        points = evaluate(np.ones((1, n)))
        draws = [evaluate(weights) for weights in resamples(n)]
        variances = {
            name: float(np.nanvar(np.concatenate([np.nanmean(each[name], axis=0) for each in draws])))
            for name in points
        }
    for name, values in points.items():
        defined = values[np.isfinite(values)].tolist()
        value = float(np.mean(defined)) if defined else None
        yield {"metric": name, "value": value, "n": n, "variance": variances[name], "trial_values": defined}


def _facts(name: str, scorer: Scorer | None, scored: ScoredAttempts, reasons: Mapping[str, str]) -> dict[str, Any]:
    least, most = describe(name).bounds
    return {
        "metric": name,
        "least": float(least),
        "most": float(most),
        "why": reasons.get(scorer.name, scorer.why_missing) if scorer else "",
        "measured_with": "; ".join(sorted(scored.instruments.get(scorer.name, ()))) or None if scorer else None,
    }
