"""Builds the op for the installed ExecuTorch, and loads it into its runtime."""

import ctypes
from importlib.metadata import version
from pathlib import Path

from executorch.extension.pybindings import portable_lib

from .._errors import Error
from .._integrations import built

KERNEL = "sinkwell::ring_attention.out"


def host_prefix() -> Path:
    """Where ExecuTorch's wheel has its headers, libraries and CMake package."""
    return Path(portable_lib.__file__).resolve().parents[2]


def load_plugin() -> None:
    # ExecuTorch ends the process if a name is registered twice.
    if KERNEL in portable_lib._get_operator_names():
        return
    folder = built("executorch", {"executorch_ROOT": host_prefix()}, [version("executorch")])
    try:
        ctypes.CDLL(str(folder / "libsinkwell_executorch.so"))
    except OSError as error:
        raise Error(
            f"Cannot load the executorch plug-in: {error}. Delete {folder} to have it built again."
        ) from None
