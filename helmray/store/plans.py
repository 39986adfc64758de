"""Plans: every query of a task, in shards. Models with the same window share one."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import polars as pl
import pyarrow as pa

from helmray.records import INSTANCE_SCHEMA, QUERY_SCHEMA, REQUEST_SCHEMA, Query, Request
from helmray.store.files import Files, StoreError, checksum, from_parquet, to_parquet
from helmray.store.rows import fields, instance_from, request_from, to_table

_SCHEMA = pa.schema(
    [
        ("digest", pa.string()),
        # The row in the shard's file of instances.
        ("instance", pa.int32()),
        # The place among the shard's prompts in sorted order, and the share of this one that the one before it lacks.
        ("rank", pa.int32()),
        ("novelty", pa.float32()),
        *QUERY_SCHEMA,
        *REQUEST_SCHEMA,
    ]
)
_OUTLINE = ["digest", "rank", "novelty", "num_prompt_tokens", "max_tokens", "num_completions", "truncated"]


class DamagedPlan(StoreError):
    """A plan can always be made again."""


@dataclass(frozen=True)
class Plan:
    id: str
    # The checksums of each shard's two files.
    shards: Sequence[Sequence[str]]


class Plans:
    def __init__(self, files: Files) -> None:
        self._files = files

    def get(self, plan_id: str) -> Plan | None:
        found = self._files.read_json(f"store/plans/{plan_id}/plan.json")
        return found and Plan(**found)

    def write(self, plan_id: str, shards: Iterable[Sequence[Query]]) -> Plan:
        """The plan exists only once all its shards do."""
        plan = Plan(plan_id, [self._write_shard(plan_id, index, shard) for index, shard in enumerate(shards)])
        self._files.write_json(f"store/plans/{plan_id}/plan.json", asdict(plan))
        return plan

    def outline(self, plan: Plan) -> pl.DataFrame:
        """What scheduling needs to know of each query, without its text. Checks every file on the way."""

        def one(shard: int) -> pl.DataFrame:
            self._read(plan, shard, "instances")
            frame = pl.DataFrame(from_parquet(self._read(plan, shard, "queries"), _OUTLINE))
            return frame.with_row_index("row").with_columns(shard=pl.lit(shard, pl.Int32))

        return pl.concat(self._files.each(one, range(len(plan.shards))))

    def request_table(self, plan: Plan, shard: int) -> pa.Table:
        return from_parquet(self._read(plan, shard, "queries"), [*REQUEST_SCHEMA.names, "num_prompt_tokens"])

    def queries(self, plan: Plan, shard: int) -> list[tuple[str, Query]]:
        """A shard's queries, each after its request's digest."""
        instances = [instance_from(row) for row in from_parquet(self._read(plan, shard, "instances")).to_pylist()]
        names = QUERY_SCHEMA.names
        return [
            (row["digest"], Query(instances[row["instance"]], request_from(row), **{name: row[name] for name in names}))
            for row in from_parquet(self._read(plan, shard, "queries")).to_pylist()
        ]

    def _write_shard(self, plan_id: str, shard: int, queries: Sequence[Query]) -> list[str]:
        instances = {(query.instance.id, query.instance.perturbation): query.instance for query in queries}
        places = {name: place for place, name in enumerate(instances)}
        names = QUERY_SCHEMA.names
        rows = [
            {"digest": query.request.digest(), "instance": places[query.instance.id, query.instance.perturbation]}
            | {name: getattr(query, name) for name in names}
            | fields(query.request)
            for query in queries
        ]
        previous = ""
        for rank, row in enumerate(sorted(rows, key=lambda row: row["prompt"])):
            row.update(rank=rank, novelty=1 - _shared(previous, row["prompt"]) / max(1, len(row["prompt"])))
            previous = row["prompt"]
        tables = {
            "instances": to_table([fields(each) for each in instances.values()], INSTANCE_SCHEMA),
            "queries": to_table(rows, _SCHEMA),
        }
        checksums = []
        for kind, table in tables.items():
            data = to_parquet(table)
            checksums.append(checksum(data))
            self._files.write(_name(plan_id, shard, kind, checksums[-1]), data)
        return checksums

    def _read(self, plan: Plan, shard: int, kind: str) -> bytes:
        expected = plan.shards[shard][kind == "queries"]
        name = _name(plan.id, shard, kind, expected)
        try:
            if checksum(data := self._files.read(name)) == expected:
                return data
        except FileNotFoundError:
            pass
        raise DamagedPlan(f"{self._files.shown(name)} is missing or damaged.")


def requests_at(table: pa.Table, rows: Sequence[int]) -> list[Request]:
    return [request_from(row) for row in table.take(rows).to_pylist()]


def _name(plan_id: str, shard: int, kind: str, check: str) -> str:
    return f"store/plans/{plan_id}/{kind}-{shard:05}-{check}.parquet"


def _shared(left: str, right: str) -> int:
    """The length of the common start. Whole stretches are skipped first, as prompts share thousands of characters."""
    start = 0
    for step in (256, 16, 1):
        while start < len(left) and left[start : start + step] == right[start : start + step]:
            start += step
    return min(len(left), start)
