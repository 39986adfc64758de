"""Calibration: whether a model is right as often as its confidence says."""

import math

import numpy as np
import polars as pl

from helmray.metrics.registry import register
from helmray.metrics.scorer import Array, Attempt, Metric, Scorer, Scores, Scoring, Statistic, one_by_one


def _confidence(attempt: Attempt, scoring: Scoring) -> Scores:
    logprob = attempt.ranked[0].logprob
    return {"max_prob": math.exp(logprob)} if logprob is not None and attempt.instance.references else {}


def _bin_errors(confidence: Array, correct: Array, bins: int) -> Array:
    """Each attempt's overconfidence, in the column of its bin. Bins have equal mass, and ties share one."""
    chunks = np.array_split(np.sort(confidence), min(bins, len(confidence)))
    edges = np.unique([*((chunks[i][-1] + chunks[i + 1][0]) / 2 for i in range(len(chunks) - 1)), 1.0])
    errors = np.zeros((len(confidence), len(edges) + 1))
    errors[np.arange(len(confidence)), np.searchsorted(edges, confidence)] = confidence - correct
    return errors


def _calibration(scores: pl.DataFrame) -> Statistic:
    # A tie between choices scores a fraction, which HELM counts as wrong here.
    confidence, correct = scores["max_prob"].to_numpy(), np.floor(scores["exact_match"].to_numpy())
    errors = {f"ece_{bins}_bin": _bin_errors(confidence, correct, bins) for bins in (1, 10)}
    return lambda weights: {name: np.abs(weights @ each).sum(1) / weights.sum(1) for name, each in errors.items()}


register(
    Scorer(
        name="confidence",
        metrics=[Metric("max_prob", "The probability that the model gave its answer.", lower_is_better=None)],
        each=one_by_one(_confidence),
        why_missing="the model gave no log-probabilities",
    )
)
register(
    Scorer(
        name="calibration",
        metrics=[
            Metric("ece_10_bin", "Expected calibration error, over ten bins of equal mass.", lower_is_better=True),
            Metric("ece_1_bin", "The gap between mean confidence and accuracy.", lower_is_better=True),
        ],
        pooled=_calibration,
        needs=("max_prob", "exact_match"),
        why_missing="needs log-probabilities and an exact-match score",
    )
)
