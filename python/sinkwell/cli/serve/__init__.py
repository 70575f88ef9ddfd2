"""The arguments of `sinkwell serve`."""

import argparse

from ..shared import values
from ..shared.flags import DEFAULT_WINDOW, add_limit_flags, add_model_flags, add_store_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add(
        "--port",
        type=values.count(0, 65535),
        default=8000,
        metavar="N",
        help="the port, or 0 for any free one (default: %(default)s)",
    )
    window = f"{values.OWN_LAYERS}, or {DEFAULT_WINDOW} with --sink-tokens or --recall"
    add_model_flags(parser, window=window)
    add_limit_flags(add)
    add_store_flags(parser)
    parser.set_defaults(split=None, timeout=None)
