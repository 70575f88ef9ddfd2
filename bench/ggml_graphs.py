"""Graphs of FLASH_ATTN_EXT, laid out as llama.cpp does, for ggml with or without the back end."""

import ctypes
import subprocess
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sinkwell.bench.peers.ggml_flash import TYPES
from sinkwell.bench.peers.ggml_library import InitParams, load_ggml

_P = c_void_p
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "backend_load": (_P, c_char_p),
    "backend_reg_dev_get": (_P, _P, c_size_t),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_dev_init": (_P, _P, c_char_p),
    "backend_name": (c_char_p, _P),
    "backend_alloc_ctx_tensors": (_P, _P, _P),
    "backend_buffer_free": (None, _P),
    "backend_sched_new": (_P, _P, _P, c_int, c_size_t, c_bool, c_bool),
    "backend_sched_free": (None, _P),
    "backend_sched_reset": (None, _P),
    "backend_sched_alloc_graph": (c_bool, _P, _P),
    "backend_sched_graph_compute": (c_int, _P, _P),
    "backend_sched_get_tensor_backend": (_P, _P, _P),
    "new_tensor_4d": (_P, _P, c_int, *[c_int64] * 4),
    "permute": (_P, _P, _P, *[c_int] * 4),
    "set_input": (None, _P),
    "set_output": (None, _P),
}
CONTEXT_BYTES = 1 << 20
GRAPH_SIZE = 2048


def back_end_path() -> Path:
    """Asks for it, as a user does."""
    command = [sys.executable, "-m", "sinkwell", "ggml"]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout[:-1])


class Engine:
    """A build of ggml with the back end loaded."""

    def __init__(self, build: Path, back_end: Path, threads: int) -> None:
        self.ggml = ggml = load_ggml(build, "ggml", SIGNATURES)
        registry = ggml.backend_load(bytes(back_end))
        if not registry:
            raise RuntimeError(f"ggml did not load {back_end}")
        self.sinkwell = ggml.backend_dev_init(ggml.backend_reg_dev_get(registry, 0), None)
        address = ggml.backend_reg_get_proc_address(registry, b"ggml_backend_set_n_threads")
        ctypes.CFUNCTYPE(None, _P, c_int)(address)(self.sinkwell, threads)
        self.cpu = ggml.backend_cpu_init()
        ggml.backend_cpu_set_n_threads(self.cpu, threads)

    def stored(self, array: NDArray[np.float32], name: str) -> NDArray[np.uint8]:
        """The bytes of `array` in one of ggml's types."""
        rows, size = array.size // array.shape[-1], array.shape[-1]
        stored = np.empty(rows * self.ggml.row_size(TYPES[name], size), np.uint8)
        self.ggml.quantize_chunk(
            TYPES[name], array.ctypes.data, stored.ctypes.data, 0, rows, size, None
        )
        return stored


class Graph:
    """Layers that share a query and a mask, each over a cache of its own, under a scheduler.

    Queries are [sequences, queries, heads, dim], and keys and values [sequences, keys, heads, dim].
    """

    def __init__(self, engine: Engine, *, with_back_end: bool) -> None:
        self._engine, self._ggml = engine, engine.ggml
        backends = [engine.sinkwell, engine.cpu] if with_back_end else [engine.cpu]
        self._scheduler = self._ggml.backend_sched_new(
            (_P * len(backends))(*backends), None, len(backends), GRAPH_SIZE, False, True
        )
        # Rebuilt graphs lie at the same addresses, as llama.cpp's do.
        self._memory = ctypes.create_string_buffer(CONTEXT_BYTES)
        self._caches = self._ggml.init(InitParams(CONTEXT_BYTES, None, True))
        self._buffers: list[int] = []

    def close(self) -> None:
        self._ggml.backend_sched_free(self._scheduler)
        for buffer in self._buffers:
            self._ggml.backend_buffer_free(buffer)
        self._ggml.free(self._caches)

    def cache(self, shape: tuple[int, ...], name: str, stored: NDArray[np.uint8]) -> int:
        tensor: int = self._ggml.new_tensor_4d(self._caches, TYPES[name], *reversed(shape))
        self._buffers.append(self._ggml.backend_alloc_ctx_tensors(self._caches, self._engine.cpu))
        self._fill(tensor, stored)
        return tensor

    def build(
        self,
        query_shape: tuple[int, ...],
        keys: int,
        layers: list[tuple[int, int]],
        *,
        max_bias: float = 0,
        softcap: float = 0,
        sinks: int | None = None,
    ) -> None:
        ggml = self._ggml
        context = ggml.init(InitParams(CONTEXT_BYTES, ctypes.addressof(self._memory), True))
        sequences, queries, _, dim = self._query_shape = query_shape
        self._query = ggml.new_tensor_4d(context, TYPES["f32"], *reversed(query_shape))
        self._mask = ggml.new_tensor_4d(context, TYPES["f16"], keys, queries, 1, sequences)
        for tensor in (self._query, self._mask):
            ggml.set_input(tensor)
            ggml.set_output(tensor)  # so that it keeps its contents between runs
        self._graph = ggml.new_graph(context)
        self._outs = []
        for layer in layers:
            by_head = [ggml.permute(context, each, 0, 2, 1, 3) for each in (self._query, *layer)]
            out = ggml.flash_attn_ext(context, *by_head, self._mask, dim**-0.5, max_bias, softcap)
            ggml.flash_attn_ext_add_sinks(out, sinks)
            ggml.set_output(out)
            ggml.build_forward_expand(self._graph, out)
            self._outs.append(out)
        ggml.free(context)
        ggml.backend_sched_reset(self._scheduler)
        if not ggml.backend_sched_alloc_graph(self._scheduler, self._graph):
            raise MemoryError("ggml could not allocate the graph")

    def set(self, query: NDArray[np.float32], mask: NDArray[Any]) -> None:
        """`mask` is [sequences, queries, keys]."""
        self._fill(self._query, query)
        self._fill(self._mask, mask.astype(np.float16))

    def run(self) -> None:
        if self._ggml.backend_sched_graph_compute(self._scheduler, self._graph) != 0:
            raise RuntimeError("ggml could not compute the graph")

    def outputs(self, value_dim: int) -> NDArray[np.float32]:
        """[layers, sequences, queries, heads, value_dim]"""
        pointer, shape = ctypes.POINTER(ctypes.c_float), (*self._query_shape[:3], value_dim)
        data = [ctypes.cast(self._ggml.get_data(out), pointer) for out in self._outs]
        return np.stack([np.ctypeslib.as_array(each, shape) for each in data])

    def backends(self) -> frozenset[str]:
        """Those that the scheduler gave the layers to."""
        of = self._ggml.backend_sched_get_tensor_backend
        names = (self._ggml.backend_name(of(self._scheduler, out)) for out in self._outs)
        return frozenset(name.decode() for name in names)

    def _fill(self, tensor: int, array: NDArray[Any]) -> None:
        array = np.ascontiguousarray(array)
        ctypes.memmove(self._ggml.get_data(tensor), array.ctypes.data, array.nbytes)
