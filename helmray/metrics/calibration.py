"""Calibration: whether a model is right as often as its confidence says."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
import polars as pl
from numpy.typing import NDArray

from helmray.metrics import platt
from helmray.metrics.registry import register
from helmray.metrics.scorer import (
    Array,
    Attempt,
    Metric,
    Scorer,
    Scores,
    Scoring,
    Statistic,
    Unmeasurable,
    one_by_one,
)
from helmray.records import Completion

# Takes the weights of a `Statistic`, and gives one metric's value in each draw.
_Figure = Callable[[Array], Array]
_Figures = dict[str, _Figure]


def _confidence(attempt: Attempt, scoring: Scoring) -> Scores:
    best = attempt.ranked[0]
    if best.logprob is None or not attempt.instance.references:
        return {}
    return {"max_prob": math.exp(best.logprob), "max_prob_corrected": math.exp(best.logprob - _past_the_text(best))}


def _past_the_text(completion: Completion) -> float:
    """The log-probability of tokens that belong to a stop sequence, which HELM's stored results can hold."""
    written = "".join(completion.tokens)
    if not completion.logprobs or written == completion.text or not written.startswith(completion.text):
        return 0.0
    starts = accumulate(map(len, completion.tokens), initial=0)
    past = [each for start, each in zip(starts, completion.logprobs, strict=False) if start >= len(completion.text)]
    return max(completion.logprob or 0.0, sum(filter(None, past)))


def _ece(confidence: Array, correct: Array, bins: int) -> _Figure:
    """Bins have equal mass, and ties share one."""
    ordered, bins = np.sort(confidence), min(bins, len(confidence))
    size, larger = divmod(len(ordered), bins)
    starts = np.arange(1, bins) * size + np.minimum(np.arange(1, bins), larger)
    edges = (ordered[starts - 1] + ordered[starts]) / 2
    errors = np.zeros((len(ordered), bins + 1))
    errors[np.arange(len(ordered)), np.searchsorted(edges, confidence)] = confidence - correct
    errors[:, -1] = 1

    def figure(weights: Array) -> Array:
        sums = weights @ errors
        return np.asarray(np.abs(sums[:, :-1]).sum(1) / sums[:, -1])

    return figure


def _linear(value: float, influence: Array) -> _Figure:
    """A first-order bootstrap, for figures that would be slow to compute again in each draw."""
    return lambda weights: value + (weights @ influence - influence.sum())


def _selective(order: NDArray[np.intp], correct: Array, fair: Array, top: int) -> _Figures:
    """Accuracy on the most confident instances. `order` ranks them, and `fair` is what each counts for."""
    ranks = np.arange(1, len(order) + 1)
    accuracies = np.cumsum(fair[order]) / ranks
    area, at_top = accuracies.mean(), accuracies[top - 1]
    # How far an instance moves each figure: by its own place on the curve, and by its part in every later one.
    share = np.cumsum(1 / ranks[::-1])[::-1]
    later = np.cumsum((accuracies / ranks)[::-1])[::-1]
    influence = np.empty((2, len(order)))
    influence[0, order] = (accuracies - area + correct[order] * share - later) / len(order)
    influence[1, order] = (correct[order] - at_top) * (ranks <= top) / top
    return {"selective_cov_acc_area": _linear(area, influence[0]), "selective_acc@10": _linear(at_top, influence[1])}


def _helm_figures(confidence: Array, correct: Array) -> _Figures:
    # NumPy's default sort breaks the ties, as in HELM.
    figures = _selective(np.argsort(-confidence), correct, correct, int(0.1 * len(correct)) + 1)
    scaled = correct
    if 0 < correct.mean() < 1:
        fit = platt.fit(confidence, correct)
        scaled = fit.scaled
        figures["platt_coef"], figures["platt_intercept"] = map(_linear, fit.parameters, fit.influence)
    return figures | _errors(confidence, scaled, correct)


def _corrected_figures(confidence: Array, correct: Array) -> _Figures:
    # Equally confident instances count for their mean, so their order does not matter.
    ties = np.unique(confidence, return_inverse=True)[1]
    fair = (np.bincount(ties, correct) / np.bincount(ties))[ties]
    figures = _selective(np.argsort(-confidence, kind="stable"), correct, fair, max(1, len(correct) // 10))
    figures |= _errors(confidence, platt.held_out(confidence, correct), correct)
    return {f"{name}_corrected": figure for name, figure in figures.items()}


def _errors(confidence: Array, scaled: Array, correct: Array) -> _Figures:
    forms = (("", confidence), ("platt_", scaled))
    return {f"{prefix}ece_{bins}_bin": _ece(each, correct, bins) for prefix, each in forms for bins in (1, 10)}


def _calibration(
    figures_of: Callable[[Array, Array], _Figures], confidence: str, right: tuple[str, ...], scores: pl.DataFrame
) -> Statistic:
    """The first of the metrics in `right` that the run has says which answers are right."""
    name = next((each for each in right if each in scores.columns), None)
    if name is None:
        raise Unmeasurable("needs log-probabilities and an exact-match score")
    # A tie between choices scores a fraction, which counts as wrong here.
    sure, correct = scores[confidence].to_numpy(), np.floor(np.nan_to_num(scores[name].to_numpy()))
    if (sure == 1).all():
        raise Unmeasurable("every log-probability is 0, so they say nothing of the model's confidence")
    figures = figures_of(sure, correct)
    return lambda weights: {name: figure(weights) for name, figure in figures.items()}


_ANY = (-np.inf, np.inf)
_METRICS = [
    Metric("ece_10_bin", "Expected calibration error, over ten bins of equal mass.", lower_is_better=True),
    Metric("ece_1_bin", "The gap between mean confidence and accuracy.", lower_is_better=True),
    Metric("selective_cov_acc_area", "Accuracy on the k most confident instances, averaged over every k."),
    Metric("selective_acc@10", "Accuracy on the most confident tenth of the instances.", rests_on=0.1),
    Metric("platt_ece_10_bin", "Expected calibration error after Platt scaling.", lower_is_better=True),
    Metric("platt_ece_1_bin", "The gap between confidence and accuracy after Platt scaling.", lower_is_better=True),
]
_FIT = [
    Metric("platt_coef", "The slope of Platt scaling. Below 1, the model is too sure.", None, _ANY),
    Metric("platt_intercept", "The intercept of Platt scaling.", None, _ANY),
]
_TWINS = [
    replace(each, name=f"{each.name}_corrected", description=f"{each.description} Without HELM's defects.")
    for each in _METRICS
]
_CORRECTED = ("quasi_exact_match_corrected", "exact_match_corrected", "exact_match")

register(
    Scorer(
        name="confidence",
        metrics=[Metric("max_prob", "The probability that the model gave its answer.", lower_is_better=None)],
        each=one_by_one(_confidence),
        why_missing="the model gave no log-probabilities",
    )
)
for _name, _metrics, _figures, _sure, _right in (
    ("calibration", [*_METRICS, *_FIT], _helm_figures, "max_prob", ("exact_match",)),
    ("ranking_calibration", [*_METRICS, *_FIT], _helm_figures, "max_prob_corrected", ("exact_match_corrected",)),
    ("corrected_calibration", _TWINS, _corrected_figures, "max_prob_corrected", _CORRECTED),
):
    register(
        Scorer(
            name=_name,
            metrics=_metrics,
            pooled=partial(_calibration, _figures, _sure, _right),
            needs=(_sure,),
            why_missing="needs log-probabilities and an exact-match score",
        )
    )
