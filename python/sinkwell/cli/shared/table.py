"""The look of the commands' tables."""

from collections.abc import Container, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def print_rows(
    headings: Sequence[str], rows: Iterable[Sequence[str]], text: Container[int] = (0,)
) -> None:
    """The columns in `text` hold words, and the rest figures. No cell is cut to fit a terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index in text else "right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(width=240, highlight=False, markup=False, emoji=False).print(table)
