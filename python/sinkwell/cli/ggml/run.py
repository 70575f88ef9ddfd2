"""`sinkwell ggml`, which prints where the back end for llama.cpp is."""

import argparse
from pathlib import Path

from ..._errors import ArgumentError
from ..._integrations import ggml_back_end, preloadable

PRIVATE_HEADER = Path("src/ggml-backend-impl.h")


def run(args: argparse.Namespace) -> None:
    tree = args.source
    if tree and not any((each / PRIVATE_HEADER).is_file() for each in (tree / "ggml", tree)):
        raise ArgumentError(
            f"{tree} is not a source tree of llama.cpp or ggml. Leave it out: none is needed."
        )
    print(preloadable(ggml_back_end()))
