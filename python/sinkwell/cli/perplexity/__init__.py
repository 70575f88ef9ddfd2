"""The arguments of `sinkwell perplexity`."""

import argparse
from pathlib import Path

from ..shared import values
from ..shared.flags import add_model_flags, add_split_flags, add_text_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a text file of any length, or '-' for stdin")
    add("--max-tokens", type=values.count(2), metavar="N", help="stop after this many tokens")
    add(
        "--plot",
        type=lambda text: values.image(text, ". Put FILE before --plot"),
        nargs="?",
        const=Path("perplexity.png"),
        metavar="IMAGE",
        help="also run without sink tokens and without a window, and draw loss and cache memory "
        "against position (default: %(const)s)",
    )
    add_model_flags(parser)
    add_text_flags(parser)
    add_split_flags(parser)
