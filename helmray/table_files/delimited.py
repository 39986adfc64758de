"""Reads CSV and TSV files, whatever their separator."""

import csv
import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from helmray.errors import InputError
from helmray.table_files.cells import MAX_CELL, BadRow, Row, clean
from helmray.table_files.table import Header, Table, find_header, under_header

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
# Excel's way to state the separator, on the first line.
_STATED = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
# ASCII's unit separator, under which a line is one cell.
_NONE = "\x1f"


def read_delimited(
    path: Path, encoding: str, expected: Collection[str], separator: str | None, header_row: int | None
) -> Table:
    with path.open(encoding=encoding) as file:
        stated = _STATED.fullmatch(file.readline(100))
    if separator is not None and len(separator := SEPARATORS.get(separator, separator)) != 1:
        raise InputError(f"{path}: the separator should be one character, or one of {', '.join(SEPARATORS)}.")
    separator = separator or (stated[1] if stated else None)
    if separator in ('"', "\n", "\r", " "):
        raise InputError(f"{path}: {separator!r} cannot be a separator. Use one of {', '.join(SEPARATORS)}.")
    rows = partial(_rows, path, encoding, bool(stated))

    def header(separator: str) -> Header | None:
        return find_header(rows(separator, strict=False), expected, header_row)

    def fit(separator: str) -> tuple[int, ...]:
        found = header(separator)
        return (found.known, found.width > 1, found.agreeing, -len(found.above), found.width) if found else (-1,)

    usual = "," if path.suffix.lower() == ".csv" else "\t"
    # A file of bare separators is empty, and not a table under another separator.
    chosen = separator or (max([usual, *SEPARATORS.values()], key=fit) if header(usual) else usual)
    found = header(chosen)
    if found and len(found.row.cells) == 1 and not separator:
        chosen = _NONE
    # Many programs write tab-separated text with no quoting, so that a quotation mark is only that.
    quoted = chosen not in ("\t", _NONE) or _parses(rows(chosen))
    body = partial(rows, chosen, quoted=quoted)
    found = find_header(body(strict=False), expected, header_row)
    return under_header(str(path), body, found, f"Put a cell that holds {chosen!r} or a line break in double quotes.")


def _rows(
    path: Path, encoding: str, skip_first: bool, separator: str, strict: bool = True, quoted: bool = True
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    number, line = 1, 1
    with path.open(encoding=encoding) as file:
        reader = csv.reader(
            file,
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        try:
            for cells in reader:
                if number > 1 or not skip_first:
                    yield Row(number, list(map(clean, cells)), line)
                number, line = number + 1, reader.line_num + 1
        except (csv.Error, BadRow) as error:
            raise InputError(f"{path}, {Row(number, (), line).place}: {_cause(error)}") from None


def _parses(rows: Iterator[Row]) -> bool:
    try:
        return all(rows)
    except InputError:
        return False


def _cause(error: Exception) -> str:
    if isinstance(error, BadRow):
        return str(error)
    if "field limit" in str(error):
        return f"a cell is longer than the limit of {MAX_CELL:,} characters, or its opening quote is never closed."
    if "end of data" in str(error):
        return "a double quote opens a cell and is never closed."
    return 'text follows the double quote that closes a cell. Inside a quoted cell, write a quote twice: "".'
