"""Prints the tables of `sinkwell bench`, and writes its files."""

import argparse
from collections.abc import Callable, Iterable

from ..._errors import ArgumentError
from ..._output_file import check_writable, replacing
from ...bench.tables import Table
from ..shared.table import print_rows
from ..shared.terminal import one_line


def show_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(one_line, lines)), flush=True)


def show_tables(tables: Iterable[Table]) -> None:
    for table in tables:
        if table.rows:
            print(f"\n{table.title}")
            print_rows(table.headings, ([*map(one_line, row)] for row in table.rows), table.text)


def check_files(args: argparse.Namespace) -> None:
    paths = [path for path in (args.json, args.markdown, args.plot) if path]
    for path in paths:
        check_writable(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise ArgumentError("--json, --markdown and --plot must name different files.")


def write_files(
    args: argparse.Namespace, json: Callable[[], str], markdown: Callable[[], str]
) -> None:
    for path, text in ((args.json, json), (args.markdown, markdown)):
        if path:
            with replacing(path) as partial:
                partial.write_text(text(), "utf-8", "backslashreplace")
