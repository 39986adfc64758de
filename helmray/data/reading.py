"""Reads upstream files as HELM does: UTF-8 with universal newlines, also inside quoted CSV fields."""

import csv
import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from helmray.errors import DataUnavailable


def open_text(path: Path) -> IO[str]:
    if path.suffix == ".gz":
        return gzip.open(path, "rt", encoding="utf-8")
    return path.open(encoding="utf-8")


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
