"""The arguments of `sinkwell check`."""

import argparse

from ..shared import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=values.device,
        default="cpu",
        help="cpu, cuda, cuda:N, xpu or xpu:N (default: cpu)",
    )
