"""Cuts a completion at its first stop string. Stops are matched on text, since their tokens vary with what precedes."""

from collections.abc import Iterable


def first_stop(text: str, stops: Iterable[str]) -> int | None:
    return min((place for stop in stops if stop and (place := text.find(stop)) >= 0), default=None)
