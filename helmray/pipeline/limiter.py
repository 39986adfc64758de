"""The actor that all of an invocation's API callers share: it holds the ledger, and knows which blocks are open."""

from collections import Counter
from collections.abc import Mapping

from helmray.models.api.ledger import Ledger


class Limiter(Ledger):
    def __init__(self, quotas: Mapping[str, tuple[str, float | None, float | None]], max_cost: float | None) -> None:
        super().__init__(quotas, max_cost)
        self._briefings: dict[str, bytes] = {}
        self._starts: Counter[str] = Counter()
        self._open: dict[str, set[str]] = {model: set() for model in quotas}

    def brief(self, model: str, briefing: bytes) -> None:
        """Keys go by way of these calls, which stay in memory. Ray may log an actor's arguments, or spill them."""
        self._briefings[model] = briefing

    def briefing(self, model: str) -> bytes:
        return self._briefings[model]

    def begin(self, model: str, block: str) -> tuple[int, str | None]:
        """How many actors have died with this block, and why the model has stopped, if it has."""
        if not (stopped := self.standing(model).stopped):
            self._open[model].add(block)
        self._starts[block] += 1
        return self._starts[block] - 1, stopped

    def end(self, model: str, block: str) -> None:
        self._open[model].discard(block)

    def is_idle(self, model: str) -> bool:
        """Whether all that the model has been paid for is in the store."""
        return not self._open[model]
