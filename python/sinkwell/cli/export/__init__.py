"""The arguments of `sinkwell export`."""

import argparse
from pathlib import Path

from ..shared import values
from ..shared.flags import add_storage_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name or a folder")
    add("-o", "--output", type=Path, metavar="FILE", help="default: the model's name + .pte")
    add(
        "--attention-sink",
        "--attention_sink",
        type=values.attention_sink,
        metavar="S,W",
        help="keep S first tokens and a window of W (default: follow the model's own layers)",
    )
    add("--no-streaming", action="store_true", help="use absolute positions with the window")
    add("--max-forward", type=values.count(1), metavar="N", help="the longest chunk (default: 128)")
    add(
        "--max-length",
        type=values.count(1),
        metavar="N",
        help="the longest text (default: at most 2048, or no limit if every layer has a window)",
    )
    add_storage_flag(parser, "f32")
