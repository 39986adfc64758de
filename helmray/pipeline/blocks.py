"""Finds the requests that a model has yet to answer, and cuts them into blocks."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl
import pyarrow as pa

from helmray.store import Store
from helmray.store.plans import Plan

# Generating a token costs about as much as reading this many, and most completions stop well before their limit.
_OUTPUT_WEIGHT, _TYPICAL_OUTPUT = 2, 64
_UNKNOWN_PROMPT_TOKENS = 250


@dataclass(frozen=True)
class Block:
    """Requests that are run and committed together. It points into a plan, so the driver holds no prompts."""

    id: str
    plan_id: str
    shard: Sequence[str]
    rows: Sequence[int]
    cost: float

    def to_table(self) -> pa.Table:
        return pa.table({"block": [json.dumps(vars(self))]})

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(**json.loads(table["block"][0].as_py()))


@dataclass(frozen=True)
class Backlog:
    """One model's distinct requests."""

    plans: Sequence[Plan]
    planned: int
    # A row for each unanswered request, in an order that puts those with a shared start side by side.
    missing: pl.DataFrame

    @classmethod
    def find(cls, store: Store, model_id: str, plans: Sequence[Plan]) -> Self:
        outlines = [store.plans.outline(plan).with_columns(plan=pl.lit(place)) for place, plan in enumerate(plans)]
        distinct = pl.concat(outlines).sort("plan", "shard", "rank").unique("digest", keep="first", maintain_order=True)
        missing = distinct.join(store.responses(model_id).index(), on="digest", how="anti", maintain_order="left")
        read = pl.col("num_prompt_tokens").fill_null(_UNKNOWN_PROMPT_TOKENS) * pl.col("novelty")
        written = pl.col("max_tokens").clip(1, _TYPICAL_OUTPUT) * pl.col("num_completions")
        # The driver holds this for every model at once, so it keeps only numbers.
        kept = ("plan", "shard", "row", "num_prompt_tokens", "max_tokens", "num_completions")
        return cls(plans, distinct.height, missing.select(*kept, cost=read + _OUTPUT_WEIGHT * written))

    @property
    def cost(self) -> float:
        """Roughly, in tokens that a local model has to compute."""
        return float(self.missing["cost"].sum())

    def blocks(self, name: str, most_cost: Callable[[float], float], most_rows: int) -> Iterator[Block]:
        """`most_cost` gives a block's size from the cost that remains, so that the last blocks can be small."""
        remaining, number = self.cost, 0
        for (plan, shard), frame in self.missing.group_by("plan", "shard", maintain_order=True):
            rows, costs = frame["row"].to_list(), frame["cost"].cum_sum()
            start, spent = 0, 0.0
            while start < len(rows):
                end = min(start + most_rows, len(rows), int(costs.search_sorted(spent + most_cost(remaining))) + 1)
                cost = costs[end - 1] - spent
                home = self.plans[plan]
                yield Block(f"{name}b{number}", home.id, home.shards[shard], rows[start:end], cost)
                start, spent, remaining, number = end, spent + cost, remaining - cost, number + 1
