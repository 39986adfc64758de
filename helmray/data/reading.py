"""Reads upstream files as HELM does: UTF-8 with universal newlines, also inside quoted CSV fields."""

import collections
import csv
import gzip
import io
import json
import pickle
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from helmray.errors import DataUnavailable, first_line

_COMPRESSIONS = {b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}
# Calling these makes a container and does nothing else.
_CONTAINERS = {
    (kind.__module__, kind.__name__): kind
    for kind in (dict, list, set, tuple, collections.OrderedDict, collections.defaultdict)
}


def compression(path: Path) -> str | None:
    """The suffix that a compressed file ought to have, going by its first bytes."""
    with path.open("rb") as file:
        start = file.read(4)
    return next((suffix for magic, suffix in _COMPRESSIONS.items() if start.startswith(magic)), None)


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, decompressed as it is read."""
    match compression(path):
        case ".gz":
            return cast(IO[bytes], gzip.open(path))
        case ".zst":
            return io.BufferedReader(pa.input_stream(path, compression="zstd"))
        case _:
            return path.open("rb")


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    with _reading(path), io.TextIOWrapper(open_bytes(path), encoding="utf-8", newline=newline) as file:
        yield file


def read_json(path: Path) -> Any:
    with open_text(path) as file:
        try:
            return json.load(file)
        except ValueError as error:
            raise DataUnavailable(f"{path} is not JSON: {error}.") from None


def read_jsonl(path: Path) -> Iterator[Any]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise DataUnavailable(f"{path}, line {number}, is not JSON: {error}.") from None


def read_csv(path: Path, delimiter: str = ",") -> Iterator[list[str]]:
    csv.field_size_limit(sys.maxsize)
    with open_text(path) as file:
        yield from csv.reader(file, delimiter=delimiter)


def read_records(path: Path, *columns: str, newline: str | None = None) -> Iterator[dict[str, str]]:
    """The rows of a CSV file whose header names at least `columns`."""
    csv.field_size_limit(sys.maxsize)
    with open_text(path, newline) as file:
        rows = csv.DictReader(file)
        if missing := [column for column in columns if column not in (rows.fieldnames or ())]:
            raise DataUnavailable(f'{path} has no column "{missing[0]}". Replace it with the upstream file.')
        for row in rows:
            if any(row[column] is None for column in columns):
                raise DataUnavailable(f"{path}, line {rows.line_num}, is cut short. Replace the file.")
            yield row


def read_parquet(*paths: Path, where: Any = None, batch_size: int = 64) -> Iterator[dict[str, Any]]:
    """Rows, a few at a time. `where` is an Arrow expression that picks among them."""
    import pyarrow.parquet as pq

    for path in paths:
        with _reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size):
                yield from (batch if where is None else batch.filter(where)).to_pylist()


def read_pickle(path: Path) -> Any:
    """Loads containers, text and numbers. A pickle that asks for anything else is refused, so none can run code."""

    class PlainData(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in _CONTAINERS:
                raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")
            return _CONTAINERS[module, name]

    with _reading(path), open_bytes(path) as file:
        try:
            return PlainData(file).load()
        except (pickle.UnpicklingError, ValueError, TypeError, AttributeError, LookupError) as error:
            raise DataUnavailable(f"{path} was not loaded: {error}. Replace it with a pickle of plain data.") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataUnavailable(f"{path} is missing. Put the upstream file of that name there.") from None
    except (OSError, EOFError, UnicodeDecodeError, zlib.error, csv.Error, pa.ArrowInvalid) as error:
        raise DataUnavailable(f"{path} cannot be read ({first_line(error)}). Replace the file.") from None
