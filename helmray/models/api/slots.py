"""Bounds the requests in flight. The bound grows while a server keeps up, and halves when it does not."""

import asyncio
import math
import time

# Where no concurrency is stated, one request goes first, to meet a wrong key or a refused setting alone.
_HEAD_START, _USUAL, _MOST = 1.0, 32, 512


class Slots:
    """One task at a time may wait in `take`."""

    def __init__(self, stated: int | None) -> None:
        self.limit: float = stated or 1
        self._most = stated or _MOST
        self._scouting = stated is None
        self._taken, self._halved = 0, -math.inf
        self._room = asyncio.Event()

    async def take(self) -> None:
        if self._scouting and not self._taken:
            asyncio.get_running_loop().call_later(_HEAD_START, self._end_scouting)
        while self._taken + 1 > self.limit:
            self._room.clear()
            await self._room.wait()
        self._taken += 1

    def give_back(self) -> None:
        self._taken -= 1
        self._room.set()

    def widen(self) -> None:
        """After a prompt answer. While all slots are in use, this triples them in the time that an answer takes."""
        if self._scouting:
            self._end_scouting()
        elif 2 * self._taken >= self.limit:
            # Once the server has been overloaded, it takes a whole round of answers to earn one slot.
            self.limit = min(self._most, self.limit + (2 if self._halved == -math.inf else 1 / self.limit))
            self._room.set()

    def halve(self, sent_at: float) -> None:
        """Requests that were in flight together halve the bound only once."""
        if sent_at > self._halved and not self._scouting:
            self.limit, self._halved = max(1, self.limit / 2), time.monotonic()

    def _end_scouting(self) -> None:
        if self._scouting:
            self._scouting, self.limit = False, _USUAL
            self._room.set()
