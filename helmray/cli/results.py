"""The commands that read a results folder."""

import typer

from helmray.cli import options

commands = typer.Typer()


@commands.command(epilog="Example: helmray results results --format csv")
def results(folder: options.Folder = "results", format: options.Format = "table") -> None:
    """Prints models by the seven metrics."""
    from helmray.analysis.tables import read_table
    from helmray.report.terminal import print_frame, print_headline
    from helmray.store import Store

    headline = read_table(Store.open(folder), "headline")
    print_headline(headline) if format == "table" else print_frame(headline, format)
