"""Where scenario data comes from: a download, its cache, or the user's `--data-dir`."""

from helmray.data.folder import DataFolder, Provenance
from helmray.data.reading import read_csv, read_json, read_jsonl, read_parquet, read_pickle, read_records
from helmray.data.source import Alternative, Source

__all__ = [
    "Alternative",
    "DataFolder",
    "Provenance",
    "Source",
    "read_csv",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_pickle",
    "read_records",
]
