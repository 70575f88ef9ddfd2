"""`sinkwell ggml`, which builds the back end for llama.cpp and prints where it is."""

import argparse
import hashlib
import subprocess
from pathlib import Path

from ..._errors import ArgumentError
from ..._integrations import built

LIBRARY = "libggml-sinkwell.so"
PRIVATE_HEADER = Path("src/ggml-backend-impl.h")


def _ggml_in(source: Path) -> Path:
    for folder in (source / "ggml", source):
        if (folder / PRIVATE_HEADER).is_file():
            return folder.resolve()
    raise ArgumentError(
        f"There is no ggml/{PRIVATE_HEADER} in {source}. "
        "Name the source tree that your llama.cpp was built from."
    )


def _release(ggml: Path) -> list[str]:
    """All that the back end takes from the tree, so that an update builds it again."""
    files = [ggml / "CMakeLists.txt", ggml / PRIVATE_HEADER, *sorted(ggml.glob("include/*.h"))]
    try:
        git = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ggml, capture_output=True)
        commit = git.stdout.decode()
    except FileNotFoundError:
        commit = ""
    return [commit, *(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)]


def run(args: argparse.Namespace) -> None:
    ggml = _ggml_in(args.source)
    print(built("ggml", {"GGML_SOURCE": ggml}, _release(ggml)) / LIBRARY)
