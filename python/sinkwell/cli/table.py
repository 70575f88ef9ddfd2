"""The look of the commands' tables."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column names the rows. No cell is ever cut short to fit a terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(width=240, highlight=False).print(table)
