"""Streams blocks through a pool of actors with Ray Data."""

import json
import logging
import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from helmray.pipeline.blocks import Block


@dataclass(frozen=True)
class Outcome:
    """What an actor says of a block. The responses themselves go straight to the store."""

    requests: int = 0
    cost: float = 0.0
    # Why the model cannot go on, if it cannot.
    stopped: str | None = None
    # Whether that is no fault of the model's, as with a full disk, so that no other model can go on either.
    fatal: bool = False

    def to_table(self) -> pa.Table:
        return pa.table({"outcome": [json.dumps(vars(self))]})


class Pools:
    """The pools of one invocation, which can be stopped together."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._name = f"helmray-{uuid.uuid4().hex[:8]}"

    def stream(
        self, blocks: Sequence[Block], actor: type, arguments: Sequence[Any], pool: dict[str, Any], **resources: Any
    ) -> Iterator[Outcome]:
        """The actors are the dataset's only operator, so no task ever waits for a core that an actor holds."""
        import ray.data

        # Ray Data's messages still go to its log file, and to any handler of the user's.
        for handler in logging.getLogger("ray.data").handlers:
            if handler.name == "console":
                handler.setLevel(logging.CRITICAL)
        tables = [block.to_table() for block in blocks]
        dataset = ray.data.from_blocks(tables)
        context = dataset.context
        context.enable_progress_bars = context.print_on_execution_start = False
        # Waiting for a quota or an autoscaler is no fault, and actors bound their own restarts.
        context.execution_no_progress_timeout_s = -1
        dataset = dataset.map_batches(
            actor,
            batch_size=tables[0].num_rows,  # One block. Ray wants a number wherever there are GPUs.
            batch_format="pyarrow",
            fn_constructor_args=arguments,
            compute=ray.data.ActorPoolStrategy(**pool),
            **resources,
        )
        name = f"{self._name}-{uuid.uuid4().hex[:8]}"
        dataset.set_name(name)
        try:
            if not self.stopping.is_set():
                for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
                    yield from (Outcome(**json.loads(each)) for each in batch["outcome"].to_pylist())
        finally:
            _shut_down(name)

    def stop(self) -> None:
        self.stopping.set()
        _shut_down(self._name)


def _shut_down(name: str) -> None:
    """Frees the actors of the datasets whose names start so. Ray Data has no public way, but each runs in a thread."""
    threads: list[Any] = threading.enumerate()
    for executor in threads:
        if getattr(executor, "_dataset_id", "").startswith(name):
            executor.shutdown(force=True)
