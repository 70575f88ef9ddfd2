"""The arguments of `sinkwell info`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""
