"""The arguments of `sinkwell needle`."""

import argparse
from pathlib import Path

from ..shared import values
from ..shared.flags import add_limit_flags, add_model_flags, add_text_flags

MOST_DEPTHS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        nargs="?",
        metavar="FILE",
        help="the text to hide facts in, or '-' for stdin (default: Python's own manual)",
    )
    add(
        "--lengths",
        type=values.list_of(values.count(256, 2**24)),
        default=[2048, 4096],
        metavar="N,N",
        help="the tokens in a text, say 8k,32k (default: 2k,4k)",
    )
    add(
        "--depths",
        type=values.count(1, MOST_DEPTHS),
        default=5,
        metavar="N",
        help="facts in each text, one in each equal part (default: %(default)s)",
    )
    add(
        "--texts",
        type=values.count(1, 1000),
        default=2,
        metavar="N",
        help="texts of each length (default: %(default)s)",
    )
    add("--seed", type=values.count(0), default=0, metavar="N", help="picks the facts and places")
    add(
        "--plot",
        type=lambda text: values.image(text, ". Put FILE before --plot"),
        nargs="?",
        const=Path("needle.png"),
        metavar="IMAGE",
        help="draw the share that is found, by depth and length (default: %(const)s)",
    )
    add_model_flags(parser)
    add_text_flags(parser)
    add_limit_flags(add)
    parser.set_defaults(split=None, timeout=None)
