"""The headline table: a model's seven metrics on each scenario, from the metrics of its runs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from helmray.analysis.intervals import weighted_mean
from helmray.digests import digest
from helmray.metrics.bias import association, representation
from helmray.metrics.registry import describe
from helmray.store import Run

CATEGORIES = ("accuracy", "calibration", "robustness", "fairness", "bias", "toxicity", "efficiency")
BIAS_METRICS = (
    representation("race"),
    representation("gender"),
    association("race", "profession"),
    association("gender", "profession"),
)

HEADLINE = pl.Schema(
    {
        "model": pl.String,
        "scenario": pl.String,
        "category": pl.String,
        "metric": pl.String,
        "value": pl.Float64,
        "n": pl.Int64,
        "ci_low": pl.Float64,
        "ci_high": pl.Float64,
        "lower_is_better": pl.Boolean,
        "n_failed": pl.Int64,
        "complete": pl.Boolean,
        "source": pl.String,
        "model_id": pl.String,
        "data_fingerprint": pl.String,
        "pinned_data": pl.Boolean,
        "measured_with": pl.String,
        "missing_reason": pl.String,
        # One of: not applicable, not run, unsupported, no data, failed, undefined.
        "missing_kind": pl.String,
        # How the prompts differ from the paper's, where they do.
        "variant": pl.String,
        # The run entries behind the cell.
        "entries": pl.List(pl.String),
    }
)


class Column(NamedTuple):
    """Which rows of a run's metrics make one headline figure."""

    category: str
    metric: str | None
    perturbation: str | None = None


def headline_runs(runs: Sequence[Run]) -> list[Run]:
    """Of one model's runs of one scenario, those that make its cell.

    Each subset counts once. The paper's prompts come before any variant of them, a run with perturbations before
    one without, and a later run before an earlier one. Runs of different variants are never averaged.
    """
    ranked = sorted(runs, key=lambda r: (bool(r.skipped), bool(r.variant), not r.perturbations, -r.started, r.entry))
    chosen: dict[str, Run] = {}
    for run in ranked:
        if run.variant == ranked[0].variant:
            chosen.setdefault(run.subset, run)
    return [run for run in chosen.values() if run.overall] or sorted(chosen.values(), key=lambda run: run.entry)


def columns(run: Run, available: Sequence[str] = ()) -> Iterator[Column]:
    """`available` names the run's metrics, which decides where a stand-in or a corrected metric is shown."""

    def shown(*names: str | None) -> str | None:
        name = next((each for each in names if each in available), names[0])
        return f"{name}_corrected" if run.adapter.corrected and f"{name}_corrected" in available else name

    main = shown(run.main_metric, *(["exact_match"] if run.main_metric == "quasi_exact_match" else []))
    yield Column("accuracy", main)
    yield Column("calibration", shown("ece_10_bin"))
    yield Column("robustness", main, "robustness")
    yield Column("fairness", main, "fairness")
    yield from (Column("bias", name) for name in BIAS_METRICS)
    yield Column("toxicity", "toxic_frac")
    yield Column("efficiency", "inference_denoised_runtime")


def headline(runs: Sequence[tuple[Run, pl.DataFrame]]) -> pl.DataFrame:
    """The rows of one model and scenario, from its `headline_runs` and their metrics.

    As in HELM, a cell is the plain mean over runs, sub-splits and trials, whatever their sizes.
    """
    first = runs[0][0]
    rows = pl.concat(
        metrics.filter(
            pl.col("split") == run.main_split,
            pl.col("perturbation").is_null() | pl.col("perturbation").is_in(list(_perturbed(run))),
            pl.col("sub_split").is_null() | (not run.pool_sub_splits),
        )
        for run, metrics in runs
    )
    cells = rows.group_by("metric", "perturbation").agg(
        *weighted_mean(pl.col("trial_values").list.len().fill_null(1).clip(1)),
        n=pl.when(pl.col("n").count() > 0).then(pl.col("n").filter(pl.col("value").is_not_null()).sum()),
        n_failed=pl.col("n_failed").sum(),
        measured_with=pl.col("measured_with").drop_nulls().unique().sort().str.join("; "),
        missing_reason=pl.col("missing_reason").drop_nulls().first(),
    )
    found = {(cell.pop("metric"), cell.pop("perturbation")): cell for cell in cells.iter_rows(named=True)}
    chosen = [run for run, _ in runs]
    marks = _marks(chosen)
    sizes = found.get(("num_instances", None), {})
    blank = {"value": None, "n": 0, "n_failed": sizes.get("n_failed", 0)}
    result = []
    for column in columns(first, [metric for metric, _ in found]):
        cell = found.get((column.metric, column.perturbation), blank)
        notes = [cell.get("measured_with"), first.variant, *(note for run in chosen for note in run.data_notes)]
        if column.perturbation:
            notes.insert(0, ", ".join(sorted({name for run in chosen for name in _names(run, column.perturbation)})))
        kind, reason = (None, None) if cell["value"] is not None else _why_missing(column, cell, chosen, sizes)
        result.append(
            marks
            | cell
            | {
                "category": column.category,
                "metric": column.metric,
                "lower_is_better": bool(column.metric and describe(column.metric).lower_is_better),
                "complete": not cell["n_failed"] and not any(run.skipped for run in chosen),
                "measured_with": "; ".join(dict.fromkeys(filter(None, notes))) or None,
                "missing_reason": reason,
                "missing_kind": kind,
            }
        )
    return pl.DataFrame(result, HEADLINE)


def _names(run: Run, kind: str) -> list[str]:
    return [each["name"] for each in run.perturbations if each["kind"] == kind]


def _perturbed(run: Run) -> Iterator[str]:
    """With no perturbation of a kind, the worst case is only the accuracy again, and is not shown."""
    return (kind for kind in ("robustness", "fairness") if run.source == "published" or _names(run, kind))


def _marks(runs: Sequence[Run]) -> dict[str, Any]:
    prints = sorted({run.data_fingerprint for run in runs if run.data_fingerprint})
    pinned = [run.pinned_data for run in runs if run.pinned_data is not None]
    return {
        "model": runs[0].model,
        "scenario": runs[0].scenario,
        "source": runs[0].source,
        "model_id": "+".join(sorted({run.model_id for run in runs})),
        "data_fingerprint": digest(prints) if len(prints) > 1 else next(iter(prints), None),
        "pinned_data": all(pinned) if pinned else None,
        "variant": runs[0].variant or None,
        "entries": [run.entry for run in runs],
    }


def _why_missing(column: Column, cell: dict[str, Any], runs: Sequence[Run], sizes: dict[str, Any]) -> tuple[str, str]:
    first = runs[0]
    if first.skipped and all(run.skipped for run in runs):
        return first.skipped.kind, first.skipped.reason
    if column.metric is None or (column.category == "calibration" and first.main_metric is None):
        return "not applicable", "the scenario has no right answers"
    if first.source == "published":
        return "not run", "not among the published figures"
    if not sizes:
        return "not run", f"the sample holds no instance of the {first.main_split} split"
    if first.adapter.method == "language_modeling" and column.category not in ("accuracy", "efficiency"):
        return "not applicable", "not defined for language modelling"
    if column.perturbation and not any(_names(run, column.perturbation) for run in runs):
        return "not run", f"no {column.perturbation} perturbation was run: add data_augmentation=canonical to the entry"
    if column.category in ("bias", "toxicity") and (first.adapter.separate or column.category not in first.scorers):
        return "not applicable", "the scenario asks for no free text"
    if not sizes["n"]:
        return "failed", "every request failed"
    return "undefined", cell.get("missing_reason") or "not measured on this scenario"
