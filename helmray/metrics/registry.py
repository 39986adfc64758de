"""Finds scorers and metrics by name, and decides which scorers a run gets."""

import importlib
import pkgutil
import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from helmray import metrics as package
from helmray.errors import unknown
from helmray.metrics.scorer import Metric, Scorer
from helmray.prompts.adapter import Adapter

_SCORERS: dict[str, Scorer] = {}
_METRICS: dict[str, Metric] = {}


def register(scorer: Scorer) -> None:
    _SCORERS[scorer.name] = scorer
    _METRICS.update({metric.name: metric for metric in scorer.metrics})


def scorers() -> Mapping[str, Scorer]:
    _import_families()
    return _SCORERS


def metrics() -> Mapping[str, Metric]:
    _import_families()
    return _METRICS


def describe(name: str) -> Metric:
    """Also of derived names, such as `exact_match@5` and `f1_score_corrected`. An unknown one has no direction."""
    known = metrics()
    for candidate in (name, re.sub(r"(@\d+)?(_corrected)?(@\d+)?( \(topk=\d+\))?$", "", name)):
        if candidate in known:
            return known[candidate]
    return known.get(name.removesuffix("_corrected").partition(" (")[0]) or Metric(name, "", None, (-np.inf, np.inf))


def scorers_for(adapter: Adapter, asked: Sequence[str]) -> list[Scorer]:
    """The scorers that a task asks for, as far as its method allows, and those that the method always has."""
    if adapter.separate:
        names = ["separate_choice", "calibration"]
    elif adapter.method == "language_modeling":
        names = ["likelihood", *asked]
    elif adapter.method == "ranking_binary":
        names = [*asked, "calibration"]
    else:
        names = [*asked, "confidence", "calibration", "likelihood"]
    for name in names:
        if name not in scorers():
            raise unknown("metric", name, scorers())
    return [scorers()[name] for name in dict.fromkeys([*names, "bookkeeping", "efficiency"])]


@cache
def _import_families() -> None:
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
