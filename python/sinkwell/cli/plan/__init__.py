"""The arguments of `sinkwell plan`."""

import argparse

from ..shared import values
from ..shared.flags import add_recall_flag, add_storage_flag
from ..shared.values import OWN_LAYERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def count(flag: str, least: int, meaning: str, default: int | None = None) -> None:
        meaning += "" if default is None else " (default: %(default)s)"
        add(flag, type=values.count(least), default=default, metavar="N", help=meaning)

    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name, a folder or a config.json")
    count("--context", 1, "tokens in each sequence, say 128k (default: the model's context length)")
    count("--sequences", 1, "sequences in the cache at once", 1)
    count("--max-forward", 1, "the most tokens of a sequence in one forward (default: 512)")
    count("--rewind", 0, "tokens that can be taken back (default: 64)")
    add(
        "--window",
        type=values.window,
        default=OWN_LAYERS,
        metavar="N",
        help=f"recent tokens to keep (default: {OWN_LAYERS}, the model's own layers)",
    )
    count("--sink-tokens", 0, "first tokens to keep beside --window (default: 4)")
    add_recall_flag(parser)
    add_storage_flag(parser, "a column for each")
    add(
        "--max-bytes",
        type=values.size,
        metavar="SIZE",
        help="find the longest forward in, say, 2GiB",
    )
