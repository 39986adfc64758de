"""The interface of the ways to run a network over rows of tokens."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Row(NamedTuple):
    """Tokens to feed. Scoring wants the log-probability of each target, and generation goes on from the end."""

    tokens: list[int]
    # The tokens that follow the last few positions, one for each.
    targets: Sequence[int] = ()
    # How many more tokens generation may feed.
    room: int = 0

    @property
    def first_wanted(self) -> int:
        """The first position whose logits are needed."""
        return len(self.tokens) - max(1, len(self.targets))


@dataclass
class Budget:
    """How much may be in memory at once."""

    # Tokens in one forward pass, tokens in the caches of a batch that is generating, and rows in that batch.
    tokens: int
    cache_tokens: int
    rows: int

    def halve(self) -> bool:
        """False once there is nothing left to give up."""
        if self.rows == 1 and self.tokens <= 16:
            return False
        self.tokens, self.cache_tokens = max(16, self.tokens // 2), self.cache_tokens // 2
        self.rows = max(1, self.rows // 2)
        return True


class Runner(Protocol):
    def batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """Divides rows, which are sorted by their tokens, into batches within the budget."""

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        """The log-probabilities of each row's targets."""

    def begin(self, rows: Sequence[Row]) -> Tensor:
        """The logits of each row's next token."""

    def advance(self, tokens: Mapping[int, int]) -> Tensor:
        """Feeds one more token to some rows of that batch, and gives their logits in order. The other rows leave."""


def common_length(left: Sequence[int], right: Sequence[int]) -> int:
    """The length of the start that two rows share."""
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if left[low:middle] == right[low:middle] else (low, middle - 1)
    return low


def logprobs(logits: Tensor, rows: Sequence[int], tokens: Sequence[int]) -> list[float]:
    """Raw log-probabilities, in float32 whatever the model's dtype. A few rows at a time stay in the CPU's cache."""
    step = 8 if logits.device.type == "cpu" else 1024
    totals = torch.cat([part.float().logsumexp(-1) for part in logits.split(step)])
    return list((logits[list(rows), list(tokens)].float() - totals[list(rows)]).tolist())
