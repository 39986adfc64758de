"""Plans, responses and scores, as Parquet on any file system that pyarrow knows."""

from helmray.store.runs import Run, Skip
from helmray.store.store import Store

__all__ = ["Run", "Skip", "Store"]
