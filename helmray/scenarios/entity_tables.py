"""Reads and writes the table rows of the two entity scenarios, whose prompts show values as pandas prints them."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

# A missing value is None.
Row = dict[str, str | None]

# The cells that pandas takes for missing values.
PANDAS_MISSING = {
    "", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A", "NA",
    "NULL", "NaN", "None", "n/a", "nan", "null",
}  # fmt: skip
_INTEGER = re.compile(r"\s*[+-]?\d+\s*", re.ASCII)
_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)\s*", re.ASCII | re.IGNORECASE)


def read_table(path: Path) -> list[Row]:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", newline="") as lines:
        return parse_table(next(csv.reader(lines), []), lines)


def parse_table(columns: Sequence[str], lines: Iterable[str]) -> list[Row]:
    rows: list[Row] = [
        dict.fromkeys(columns)
        | {name: cell for name, cell in zip(columns, cells, strict=False) if cell not in PANDAS_MISSING}
        for cells in csv.reader(lines)
        if cells
    ]
    for column in columns:
        convert = _column_type([row[column] for row in rows])
        for row in rows:
            if (cell := row[column]) is not None:
                row[column] = str(convert(cell))
    return rows


def describe(row: Mapping[str, str | None], leave_out: Sequence[str]) -> str:
    shown = {column: "nan" if value is None else value for column, value in row.items() if column not in leave_out}
    return ". ".join(f"{column}: {value}".strip() for column, value in shown.items())


def _column_type(cells: list[str | None]) -> Callable[[str], object]:
    """A column of whole numbers that has a gap is one of floats."""
    present = [cell for cell in cells if cell is not None]
    if len(present) == len(cells) and all(map(_INTEGER.fullmatch, present)):
        return int
    return float if all(map(_NUMBER.fullmatch, present)) else str
