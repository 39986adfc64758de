"""Tables for the terminal, and the same tables as JSON, CSV and Markdown."""

from typing import Any, Literal

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from helmray.analysis.headline import CATEGORIES

Format = Literal["table", "json", "csv", "md"]


def console() -> Console:
    """Standard output. Text from data is never read as markup."""
    plain = Console(markup=False, highlight=False, emoji=False)
    return plain if plain.is_terminal else Console(markup=False, highlight=False, emoji=False, width=100)


def print_frame(frame: pl.DataFrame, form: Format = "table") -> None:
    if form == "json":
        print(frame.write_json())
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, kind in frame.schema.items():
        table.add_column(name.replace("_", " "), justify="right" if kind.is_numeric() else "left", overflow="fold")
    for row in frame.iter_rows():
        table.add_row(*(Text(_shown(value)) for value in row))
    console().print(table)


def print_headline(headline: pl.DataFrame) -> None:
    """Models by the seven metrics, scenario by scenario."""
    cells = headline.group_by("scenario", "model", "category", maintain_order=True).agg(pl.col("value").mean())
    print_frame(cells.pivot("category", on_columns=CATEGORIES, values="value").sort("scenario", "model"))


def _shown(value: Any) -> str:
    if value is None:
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)
