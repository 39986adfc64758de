"""Runs: the latest invocation of one model on one run entry under one protocol, with its scores."""

import io
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from helmray.digests import digest
from helmray.prompts.adapter import Adapter, Protocol
from helmray.records import Split
from helmray.store.files import Files, from_parquet, to_parquet

log = logging.getLogger("helmray")

Origin = Literal["run", "imported", "published"]

# A run's own metrics. `trial_values` has the value in each trial, and `value` is their mean.
RUN_METRICS = pl.Schema(
    {
        "split": pl.String(),
        "sub_split": pl.String(),
        "perturbation": pl.String(),
        "computed_on": pl.String(),
        "metric": pl.String(),
        "value": pl.Float64(),
        "n": pl.Int64(),
        "ci_low": pl.Float64(),
        "ci_high": pl.Float64(),
        "n_failed": pl.Int64(),
        "measured_with": pl.String(),
        "missing_reason": pl.String(),
        "trial_values": pl.List(pl.Float64),
    }
)


@dataclass(frozen=True)
class Skip:
    """Why a run has no requests at all."""

    kind: Literal["unsupported", "no data", "failed"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Run:
    """All that is needed to score a run again and to place it in the tables, without its data or its model."""

    model: str
    model_id: str
    source: Origin = "run"
    scenario: str
    entry: str
    # These four are the task's.
    function: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    subset: str = ""
    variant: str = ""
    main_metric: str | None
    main_split: Split = "test"
    pool_sub_splits: bool = False
    adapter: Adapter = field(default_factory=Adapter)
    # Each has `name`, `kind` and `settings`.
    perturbations: Sequence[Mapping[str, Any]] = ()
    scorers: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    model_facts: Mapping[str, Any] = field(default_factory=dict)
    # None for a skipped run and for published figures.
    plan_id: str | None = None
    skipped: Skip | None = None
    data_fingerprint: str | None = None
    pinned_data: bool | None = None
    data_notes: Sequence[str] = ()
    # Seconds since 1970.
    started: float = 0.0
    # Digests of what the scores were made from, and of the instances and prompts that were asked.
    scored: str | None = None
    instances_id: str | None = None
    prompts_id: str | None = None

    @property
    def protocol(self) -> Protocol:
        return self.adapter.protocol

    @property
    def pooled(self) -> bool:
        """Whether its headline is of all instances together, and not a mean of its sub-splits."""
        return self.pool_sub_splits or self.adapter.standard

    @property
    def name(self) -> str:
        """Its place among the files."""
        place = f"{model_folder(self.model, self.source)}/{_slug(self.scenario)}-{entry_identity(self.entry)}"
        return place if self.protocol == "helm" else f"{place}-{self.protocol}"

    def perturbed_by(self, kind: str | None) -> list[str]:
        """The names of its perturbations that test robustness, or fairness."""
        return [each["name"] for each in self.perturbations if each["kind"] == kind]


def entry_identity(entry: str) -> str:
    """Entries that differ only in the order of their options are the same."""
    function, _, options = entry.partition(":")
    return digest(function, sorted(options.split(",")))[:12]


def model_folder(model: str, source: str) -> str:
    return f"{_slug(model)}-{digest(model, source)[:8]}"


class Runs:
    """A run and its metrics are one file, so the two never disagree."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def write(self, run: Run, metrics: pl.DataFrame | None = None, instances: bytes | None = None) -> None:
        if instances is None:
            self._files.delete(f"instances/{run.name}.parquet")
        else:
            self._files.write(f"instances/{run.name}.parquet", instances)
        self.write_record(run, RUN_METRICS.to_frame() if metrics is None else metrics.match_to_schema(RUN_METRICS))

    def write_record(self, run: Run, metrics: pl.DataFrame) -> None:
        """Leaves the scores of its instances as they are."""
        table = metrics.to_arrow().replace_schema_metadata({"helmray.run": json.dumps(asdict(run))})
        self._files.write(f"store/runs/{run.name}.parquet", to_parquet(table))

    def all(self) -> list[Run]:
        names = [name for name in self._files.sizes("store/runs", recursive=True) if name.endswith(".parquet")]
        return [run for run in self._files.each(self._read, names) if run is not None]

    def metrics(self, run: Run) -> pl.DataFrame:
        return pl.DataFrame(from_parquet(self._files.read(f"store/runs/{run.name}.parquet")))

    def instance_scores(self, run: Run, metrics: Sequence[str] | None = None) -> pl.DataFrame | None:
        """A run's rows of `instances/`, of all metrics or of some. None where it has none."""
        if (frame := self.scan_instance_scores(run)) is None:
            return None
        return (frame if metrics is None else frame.filter(pl.col("metric").is_in(list(metrics)))).collect()

    def scan_instance_scores(self, run: Run) -> pl.LazyFrame | None:
        try:
            scores = pl.scan_parquet(io.BytesIO(self._files.read(f"instances/{run.name}.parquet")))
        except FileNotFoundError:
            return None
        return scores.with_columns(protocol=pl.lit(run.protocol))

    def with_instance_scores(self) -> set[str]:
        names = self._files.sizes("instances", recursive=True)
        return {name.removeprefix("instances/").removesuffix(".parquet") for name in names}

    def delete(self, run: Run) -> None:
        self._files.delete(f"store/runs/{run.name}.parquet")
        self._files.delete(f"instances/{run.name}.parquet")

    def _read(self, name: str) -> Run | None:
        try:
            data = self._files.read(name)
        except FileNotFoundError:
            return None
        try:
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            file.read(use_threads=False)
            return _run_from(json.loads(file.schema_arrow.metadata[b"helmray.run"]))
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            log.warning(f"{self._files.shown(name)} is damaged and is left out. Run its model again to restore it.")
            return None


def _run_from(values: dict[str, Any]) -> Run:
    values["adapter"] = Adapter(**{key: _tuples(value) for key, value in values["adapter"].items()})
    values["skipped"] = values["skipped"] and Skip(**values["skipped"])
    return Run(**values)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]+", "_", name).strip("._")[-60:].lstrip("._") or "x"
