"""Groups a run's answered queries into attempts, and scores each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from helmray.metrics.scorer import Attempt, Scorer, Scoring, Unmeasurable
from helmray.records import Query, Response

# The columns that say which attempt a row is. All others are metrics, or notes whose names start with "_".
ATTEMPT = pl.Schema(
    {
        "instance_id": pl.String,
        "split": pl.String,
        "sub_split": pl.String,
        "trial": pl.Int32,
        "perturbation": pl.String,
        "response_keys": pl.List(pl.String),
        "error": pl.String,
    }
)


@dataclass
class ScoredAttempts:
    """A row for each attempt of a run. A failed one has an `error` and no scores."""

    scorers: Sequence[Scorer]
    scoring: Scoring
    # By scorer: the metrics that it gave, why it could give none, and what it measured with.
    gave: dict[str, set[str]] = field(default_factory=dict)
    unmeasurable: dict[str, str] = field(default_factory=dict)
    instruments: dict[str, set[str]] = field(default_factory=dict)
    _frames: list[pl.DataFrame] = field(default_factory=list)

    def add(
        self, queries: Iterable[tuple[str, Query]], responses: Mapping[str, Response], errors: Mapping[str, str]
    ) -> None:
        """Scores one shard. Each query comes after the key of its response."""
        windows = self.scoring.adapter.method == "language_modeling"
        grouped: dict[object, list[tuple[str, Query]]] = {}
        for place, (key, query) in enumerate(queries):
            name = place if windows else (query.instance.id, query.instance.perturbation, query.trial)
            grouped.setdefault(name, []).append((key, query))

        heads, attempts = [], []
        scores: list[dict[str, Any]] = []
        answered: list[dict[str, Any]] = []
        for group in grouped.values():
            instance, trial, keys = group[0][1].instance, group[0][1].trial, [key for key, _ in group]
            error = next((errors.get(key, "not run") for key in keys if key not in responses), None)
            heads.append((instance.id, instance.split, instance.sub_split, trial, instance.perturbation, keys, error))
            scores.append({})
            if error is None:
                attempts.append(Attempt(instance, trial, [(query, responses[key]) for key, query in group]))
                answered.append(scores[-1])
        for scorer in self.scorers if attempts else ():
            self._apply(scorer, attempts, answered)

        frame = pl.DataFrame(dict(zip(ATTEMPT, zip(*heads, strict=True), strict=True)), ATTEMPT)
        names = sorted(set().union(*scores))
        self._frames.append(frame.hstack([_column(name, [row.get(name) for row in scores]) for name in names]))

    def frame(self) -> pl.DataFrame:
        return pl.concat(self._frames, how="diagonal_relaxed")

    def _apply(self, scorer: Scorer, attempts: Sequence[Attempt], rows: Sequence[dict[str, Any]]) -> None:
        gave = self.gave.setdefault(scorer.name, set())
        try:
            results = list(scorer.each(attempts, self.scoring)) if scorer.each else [{}] * len(rows)
        except Unmeasurable as reason:
            self.unmeasurable[scorer.name] = str(reason)
            return
        for row, result in zip(rows, results, strict=True):
            row.update(result)
            gave.update(result)
        if scorer.measured_with and (instrument := scorer.measured_with(attempts, self.scoring)):
            self.instruments.setdefault(scorer.name, set()).update(instrument.split("; "))


def metric_names(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name not in ATTEMPT and not name.startswith("_")]


def _column(name: str, values: list[Any]) -> pl.Series:
    if name.startswith("_"):
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else float(value) for value in values], pl.Float64).fill_nan(None)
