"""The account of an invocation's quotas, money and progress, with which each caller settles several times a second."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from helmray.models.api.quota import Quota

# Permits are given this many seconds ahead, so that a caller has some in hand while it asks for more.
HORIZON = 0.3
# A caller that is silent for this long has died, and what it had in flight is taken to be paid for.
_SILENCE = 30.0
# How long a model counts as waiting for its quota after it last had to.
_WAITING = 10.0


@dataclass
class Usage:
    """What a server reported, of replies that were kept and of those that were not."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    # US dollars. None where the model has no prices, or its server reports no tokens.
    cost: float | None = None
    model_versions: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        parts = [f"{self.calls:,} replies"]
        if self.prompt_tokens or self.completion_tokens:
            reasoning = f" ({self.reasoning_tokens:,} of them reasoning)" if self.reasoning_tokens else ""
            parts += [f"{self.prompt_tokens:,} tokens in", f"{self.completion_tokens:,} out{reasoning}"]
        if self.cost is not None:
            parts.append(f"${self.cost:,.{2 if self.cost >= 1 else 4}f}")
        return ", ".join(parts) + (f", from {' and '.join(self.model_versions)}." if self.model_versions else ".")

    def add(self, other: "Usage") -> None:
        self.calls += other.calls
        self.prompt_tokens += other.prompt_tokens
        self.completion_tokens += other.completion_tokens
        self.reasoning_tokens += other.reasoning_tokens
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost
        self.model_versions += [each for each in other.model_versions if each not in self.model_versions]


@dataclass
class Report:
    """What has happened at one caller since its last report, and what it asks for."""

    # The tokens and the highest price of each request that waits for a permit.
    wants: Sequence[tuple[float, float]] = ()
    sent: int = 0
    # Of each 429, how many seconds ago its request was sent, and the wait that it named.
    refusals: list[tuple[float, float | None]] = field(default_factory=list)
    pause: float = 0.0
    token_correction: float = 0.0
    # The highest price of all the permits that it holds now, and what those that it has given up came to.
    held: float = 0.0
    spent: float = 0.0
    finished: int = 0
    usage: Usage = field(default_factory=Usage)
    notes: list[str] = field(default_factory=list)
    stopped: str | None = None


class Grant(NamedTuple):
    # For the first so many wants, the seconds until each may start.
    delays: Sequence[float]
    pause: float
    # Whether requests need no permit for now.
    free: bool
    stopped: str | None


@dataclass
class Standing:
    """How one model is getting on."""

    finished: int = 0
    usage: Usage = field(default_factory=Usage)
    notes: list[str] = field(default_factory=list)
    stopped: str | None = None
    waiting: bool = False


class Ledger:
    def __init__(self, quotas: Mapping[str, tuple[str, float | None, float | None]], max_cost: float | None) -> None:
        """`quotas` gives, by model id, its quota's name, `rpm` and `tpm`. The lowest figures under a name hold."""
        shared = {}
        for name in {name for name, _, _ in quotas.values()}:
            _, rpms, tpms = zip(*(each for each in quotas.values() if each[0] == name), strict=True)
            shared[name] = Quota(min(filter(None, rpms), default=None), min(filter(None, tpms), default=None))
        self._quotas = {model: shared[name] for model, (name, _, _) in quotas.items()}
        self._standings = {model: Standing() for model in quotas}
        self._waited = dict.fromkeys(quotas, -math.inf)
        self._max_cost, self._spent = max_cost, 0.0
        # By caller: the price of its permits, and when it last reported.
        self._held: dict[str, tuple[float, float]] = {}

    def settle(self, model: str, caller: str, report: Report, now: float | None = None) -> Grant:
        now = time.monotonic() if now is None else now
        quota, standing = self._quotas[model], self._standings[model]
        quota.sent(report.sent, now)
        quota.correct(report.token_correction)
        if report.pause:
            quota.pause(report.pause, now)
        for age, wait in report.refusals:
            quota.refused(now - age, wait, now)
        standing.finished += report.finished
        standing.usage.add(report.usage)
        standing.notes += [note for note in dict.fromkeys(report.notes) if note not in standing.notes]
        standing.stopped = standing.stopped or report.stopped
        self._spent += report.spent
        self._held[caller] = (report.held, now)

        delays: list[float] = []
        for tokens, price in report.wants if quota.paused_until < now + HORIZON else ():
            # Every caller gets one permit however far off, so callers take turns at a slow quota.
            if standing.stopped or (delays and quota.next_start(now) > now + HORIZON):
                break
            if not self._hold(price, caller, standing, now):
                break
            delays.append(quota.admit(tokens, now) - now)
        if quota.next_start(now) > now + HORIZON:
            self._waited[model] = now
        free = self._max_cost is None and quota.is_free(now)
        return Grant(delays, max(0.0, quota.paused_until - now), free, standing.stopped)

    def standing(self, model: str) -> Standing:
        self._standings[model].waiting = time.monotonic() < self._waited[model] + _WAITING
        return self._standings[model]

    def _hold(self, price: float, caller: str, standing: Standing, now: float) -> bool:
        """Sets a request's highest price aside. Most replies cost less, so what does not fit yet may fit later."""
        if self._max_cost is None or not price:
            return True
        lost = sum(held for held, heard in self._held.values() if now - heard > _SILENCE)
        if self._spent + lost + price > self._max_cost:
            standing.stopped = (
                f"its next request could pass the cap of ${self._max_cost:g}, of which ${self._spent + lost:.4g} is "
                "spent. Run again to go on from here."
            )
            return False
        if self._spent + sum(held for held, _ in self._held.values()) + price > self._max_cost:
            return False
        self._held[caller] = (self._held[caller][0] + price, now)
        return True
