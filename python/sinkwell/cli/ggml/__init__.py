"""The arguments of `sinkwell ggml`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="DIR", nargs="?", help="a source tree, which is not needed")
