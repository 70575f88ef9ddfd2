"""Adds the back end to the ggml that llama-cpp-python has loaded."""

import ctypes
from importlib import import_module
from importlib.util import find_spec

from .._errors import Error
from .._integrations import ggml_back_end


def install() -> None:
    """Gives sinkwell the attention of each `Llama` that is made later with `flash_attn=True`.

    Raises `Error` with the reason if this llama.cpp cannot take the back end, and leaves it as it
    was. A second call does nothing more.
    """
    if find_spec("llama_cpp") is None:
        raise ModuleNotFoundError(
            "sinkwell.llama_cpp needs llama_cpp. Install it with: pip install llama-cpp-python",
            name="llama_cpp",
        )
    start = import_module("llama_cpp").llama_backend_init
    # llama.cpp loads its own plug-ins only while it has no back end, so it must go first.
    start()
    add = ctypes.CDLL(str(ggml_back_end())).sinkwell_add_to_ggml
    add.restype, add.argtypes = ctypes.c_char_p, [ctypes.c_void_p]
    if refusal := add(ctypes.cast(start, ctypes.c_void_p)):
        raise Error(f"The back end is not in use: {refusal.decode(errors='replace')}.")
