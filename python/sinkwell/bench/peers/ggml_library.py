"""Loads a build of ggml through ctypes."""

import ctypes
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..._errors import ArgumentError

# Where the libraries lie in a build tree, in an installation and in llama-cpp-python's package.
FOLDERS = (".", "bin", "lib", "lib64", "src")


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
# The result and the arguments of each function, named without its ggml_.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "init": (_P, InitParams),
    "free": (None, _P),
    "blck_size": (c_int64, c_int),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_chunk": (c_size_t, c_int, _P, _P, c_int64, c_int64, c_int64, _P),
    "new_tensor_3d": (_P, _P, c_int, *[c_int64] * 3),
    "view_3d": (_P, _P, _P, *[c_int64] * 3, *[c_size_t] * 3),
    "get_data": (_P, _P),
    "set_rows": (_P, _P, _P, _P, _P),
    "flash_attn_ext": (_P, _P, _P, _P, _P, _P, *[c_float] * 3),
    "flash_attn_ext_add_sinks": (None, _P, _P),
    "new_graph": (_P, _P),
    "build_forward_expand": (None, _P, _P),
    "threadpool_params_init": (None, _P, c_int),
    "threadpool_new": (_P, _P),
    "backend_cpu_init": (_P,),
    "backend_cpu_set_n_threads": (None, _P, c_int),
    "backend_cpu_set_threadpool": (None, _P, _P),
    "backend_graph_compute": (c_int, _P, _P),
    "cpu_has_avx2": (c_int,),
    "cpu_has_avx512": (c_int,),
    "cpu_has_neon": (c_int,),
}


def _find(folder: Path, name: str) -> Path:
    for inner in FOLDERS:
        for pattern in (f"lib{name}.so*", f"lib{name}.dylib"):
            if found := sorted((folder / inner).glob(pattern)):
                return found[0].resolve()
    raise ArgumentError(
        f"--ggml: there is no lib{name}.so in {folder}. Name the folder of a build with "
        "BUILD_SHARED_LIBS=ON and GGML_NATIVE=ON."
    )


def load_ggml(
    folder: Path, top: str = "ggml-cpu", more: dict[str, tuple[Any, ...]] | None = None
) -> SimpleNamespace:
    """The functions of SIGNATURES and of `more`, from the library `top` and those below it."""
    paths = [_find(folder, name) for name in ("ggml-base", top)]
    functions = SimpleNamespace()
    try:
        # Looking a name up in the second also searches the first, on which it depends.
        _, library = [ctypes.CDLL(str(path)) for path in paths]
        for name, (result, *arguments) in (SIGNATURES | (more or {})).items():
            function = getattr(library, f"ggml_{name}")
            function.restype, function.argtypes = result, arguments
            setattr(functions, name, function)
    except (OSError, AttributeError) as error:
        raise ArgumentError(
            f"--ggml: cannot use the build in {folder}: {error}. Build a current ggml here."
        ) from error
    return functions
