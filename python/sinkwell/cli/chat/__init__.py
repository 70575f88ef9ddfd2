"""The arguments of `sinkwell chat`."""

import argparse
from pathlib import Path

from ..shared import values
from ..shared.flags import (
    add_limit_flags,
    add_model_flags,
    add_sampling_flags,
    add_store_flags,
    add_text_flags,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    system = parser.add_mutually_exclusive_group().add_argument
    system("--system", metavar="TEXT", help="the system prompt (default: the model's own, if any)")
    system("--system-file", type=Path, metavar="FILE", help="read the system prompt from a file")
    add = parser.add_argument
    add(
        "--max-new-tokens",
        type=values.count(1),
        default=1024,
        metavar="N",
        help="the longest reply (default: %(default)s)",
    )
    add(
        "--undo",
        type=values.count(0, 1000),
        default=8,
        metavar="N",
        help="how many turns /undo can take back (default: %(default)s)",
    )
    add("--prompt-cache", type=Path, metavar="FILE", help="keep the conversation for later runs")
    add_store_flags(parser)
    add_sampling_flags(parser, 0.7)
    add_model_flags(parser, "the system prompt")
    add_text_flags(parser)
    add_limit_flags(add)
    parser.set_defaults(split=None, timeout=None)
