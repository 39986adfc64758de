"""What a scorer is given, and what it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from helmray.prompts.adapter import JOINT, Adapter
from helmray.records import Completion, Instance, Query, Response

Array = NDArray[np.float64]
# Metric names and their values. A name that starts with "_" is a note, of any type, for the scorer's own `pooled`.
Scores = Mapping[str, Any]
# Takes weights, a row for each bootstrap draw and a column for each attempt, and gives each metric a value a draw.
Statistic = Callable[[Array], Mapping[str, Array]]


class Unmeasurable(Exception):
    """Raised by a scorer whose metrics cannot be had. They become null, with this message as the reason."""


@dataclass(frozen=True)
class Attempt:
    """One instance in one trial, with all its requests answered. In language modelling it is one window."""

    instance: Instance
    trial: int
    exchanges: Sequence[tuple[Query, Response]]

    @property
    def query(self) -> Query:
        return self.exchanges[0][0]

    @property
    def response(self) -> Response:
        return self.exchanges[0][1]

    @cached_property
    def golds(self) -> tuple[str, ...]:
        return tuple(self.instance.golds)

    @cached_property
    def ranked(self) -> list[Completion]:
        """The completions, the likeliest first."""
        return sorted(self.response.completions, key=lambda completion: -(completion.logprob or 0.0))

    def predictions(self, adapter: Adapter) -> list[str]:
        """What the model answered, the likeliest first. A letter stands for its choice, and other text for none."""
        texts = [completion.text.strip() for completion in self.ranked]
        if adapter.method != JOINT:
            return texts
        lettered = {adapter.letter(index): choice.text for index, choice in enumerate(self.instance.references)}
        return [lettered.get(text, "") for text in texts]


@dataclass(frozen=True)
class Scoring:
    """What the scorers know of a run."""

    adapter: Adapter
    # The task's metric options, and the suite's, such as `toxicity` and `allow_code_execution`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Facts about the model, such as its timing profiles and what its training cost.
    model: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Metric:
    name: str
    description: str
    # None where neither direction is better, as for a count.
    lower_is_better: bool | None = False
    bounds: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """Computes a few related metrics, for each attempt or over all the attempts of a trial."""

    name: str
    metrics: Sequence[Metric]
    # Gives one `Scores` for each attempt, in order.
    each: Callable[[Sequence[Attempt], Scoring], Iterable[Scores]] | None = None
    # Is given the scores and notes of one trial's attempts, less those that lack any of `needs`. NaN is "undefined".
    pooled: Callable[[pl.DataFrame], Statistic] | None = None
    needs: tuple[str, ...] = ()
    # The reason shown where a metric has no value.
    why_missing: str = "undefined for these completions"
    # Names the instrument, where the number depends on one.
    measured_with: Callable[[Sequence[Attempt], Scoring], str | None] | None = None
    # A digest of the scorer's code, where that is not part of helmray.
    version: str = ""


def one_by_one(
    score: Callable[[Attempt, Scoring], Scores],
) -> Callable[[Sequence[Attempt], Scoring], Iterable[Scores]]:
    return lambda attempts, scoring: [score(attempt, scoring) for attempt in attempts]


def count(name: str, description: str) -> Metric:
    return Metric(name, description, lower_is_better=None, bounds=(0.0, np.inf))
