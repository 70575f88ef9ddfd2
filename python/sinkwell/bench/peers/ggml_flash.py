"""ggml's FLASH_ATTN_EXT, after the SET_ROWS with which llama.cpp appends."""

import ctypes
import itertools
import weakref
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..inputs import Floats, Inputs
from ..runner import Runner, Setting, UnsupportedError
from ..storage import Width
from .ggml_library import InitParams, load_ggml

TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 8, "i64": 27, "bf16": 30}
BY_BITS = {32: ("f32",), 16: ("f16", "bf16"), 8: ("q8_0",), 4: ("q4_0",)}
# From this many rows of queries it works in tiles. Older releases want masks padded to as many.
TILE_ROWS = 64
# More than the structures need: a thread pool's options, and a graph with its tensors.
OPTIONS_BYTES = 4096
GRAPH_BYTES = 2 << 20


class Library:
    def __init__(self, threads: int, folder: Path) -> None:
        self._ggml = ggml = load_ggml(folder)
        built = [name for name in ("avx512", "avx2", "neon") if getattr(ggml, f"cpu_has_{name}")()]
        self.version = f"{ggml.version().decode()} ({built[0] if built else 'not a native build'})"
        self._backend = ggml.backend_cpu_init()
        options = ctypes.create_string_buffer(OPTIONS_BYTES)
        ggml.threadpool_params_init(options, threads)
        ggml.backend_cpu_set_n_threads(self._backend, threads)
        ggml.backend_cpu_set_threadpool(self._backend, ggml.threadpool_new(options))

    def settings(self, inputs: Inputs, width: Width) -> dict[str, Setting]:
        work = inputs.work
        # Folding the group into the query axis can pay only if it reaches the tiled path.
        rows = work.queries * work.heads // work.kv_heads
        folds = (True, False) if work.queries < TILE_ROWS <= rows and not work.sinks else (False,)
        pairs = zip(BY_BITS[width.key], BY_BITS[width.value], strict=False)
        return {
            ",".join(dict.fromkeys(types)) + ", group folded" * folded: partial(
                self._runner, types, folded
            )
            for types in pairs
            for folded in folds
        }

    def _runner(self, types: tuple[str, str], folded: bool, inputs: Inputs) -> Runner:
        """One graph holds a step's layers, with a node for each sequence."""
        ggml, work = self._ggml, inputs.work
        # What ggml cannot do, it answers by ending the process.
        for name, size in zip(types, (work.head_dim, work.value_dim), strict=True):
            if size % ggml.blck_size(TYPES[name]):
                raise UnsupportedError(f"a head of {size} is not whole blocks of {name}")
        if work.values_in_keys and types[0] != types[1]:
            raise UnsupportedError("values in keys have the keys' type")
        past = [_stored(ggml, *pair) for pair in zip(inputs.seen_history(), types, strict=True)]
        past = past[:1] if work.values_in_keys else past
        size = work.layers * sum(work.spans) * sum(rows[:, 0].nbytes for rows in past)
        graphs = [
            _Graph(ggml, inputs, past, types, folded, size) for _ in range(inputs.copies(size))
        ]
        turns, latest = itertools.cycle(graphs), graphs[:1]

        def call() -> None:
            latest[0] = graph = next(turns)
            if ggml.backend_graph_compute(self._backend, graph.handle) != 0:
                raise UnsupportedError("computing its graph failed")

        return Runner(call, lambda: latest[0].output(), work.layers)


def _stored(ggml: SimpleNamespace, array: Floats, name: str) -> NDArray[np.uint8]:
    """[kv_heads, tokens, bytes]: each head's rows lie together, in the order of reading."""
    rows = np.ascontiguousarray(array.transpose(1, 0, 2))
    heads, tokens, size = rows.shape
    stored = np.empty((heads, tokens, ggml.row_size(TYPES[name], size)), np.uint8)
    ggml.quantize_chunk(
        TYPES[name], rows.ctypes.data, stored.ctypes.data, 0, heads * tokens, size, None
    )
    return stored


class _Graph:
    """A step, and a copy of the cache, in memory of their own."""

    def __init__(
        self,
        ggml: SimpleNamespace,
        inputs: Inputs,
        past: list[NDArray[np.uint8]],
        types: tuple[str, str],
        folded: bool,
        cache_bytes: int,
    ) -> None:
        work = inputs.work
        self._ggml, self._inputs = ggml, inputs
        self._fold = work.heads // work.kv_heads if folded else 1
        masks = 2 * (self._fold * work.queries + TILE_ROWS) * sum(work.spans)
        rest = work.layers * (4 * inputs.query.nbytes + masks) + GRAPH_BYTES
        self._memory = np.empty(cache_bytes + rest + 64, np.uint8)
        aligned = self._memory[-self._memory.ctypes.data % 64 :]
        self._context = ggml.init(InitParams(aligned.nbytes, aligned.ctypes.data, False))
        weakref.finalize(self, ggml.free, self._context)
        self.handle = ggml.new_graph(self._context)
        for _ in range(work.layers):
            self._outs = [self._attend(i, past, types) for i in range(len(work.keys))]

    def output(self) -> Floats:
        work = self._inputs.work
        shape = (self._fold, work.queries, work.heads // self._fold, work.value_dim)
        pointer = ctypes.POINTER(ctypes.c_float)
        outs = [
            np.ctypeslib.as_array(ctypes.cast(self._ggml.get_data(out), pointer), shape)
            for out in self._outs
        ]
        by_token = np.stack(outs).transpose(0, 2, 3, 1, 4)
        return by_token.reshape(-1, work.heads, work.value_dim).astype(np.float32)

    def _attend(self, sequence: int, past: list[NDArray[np.uint8]], types: tuple[str, str]) -> int:
        ggml, context, inputs = self._ggml, self._context, self._inputs
        work, rows = inputs.work, inputs.rows(sequence)
        span = work.spans[sequence]
        places = self._tensor("i64", np.arange(span - work.queries, span)[None, None])
        caches = []
        for stored, name, new in zip(past, types, (inputs.key, inputs.value), strict=False):
            caches.append(self._tensor(name, stored[:, :span], new.shape[-1]))
            appended = self._tensor("f32", new[rows].transpose(1, 0, 2))
            ggml.build_forward_expand(
                self.handle, ggml.set_rows(context, caches[-1], appended, places)
            )
        if work.values_in_keys:
            shape, row = (work.value_dim, span, work.kv_heads), past[0].shape[-1]
            caches.append(ggml.view_3d(context, caches[0], *shape, row, row * span, 0))
        by_head = inputs.query[rows].transpose(1, 0, 2)
        query = self._tensor("f32", by_head.reshape(work.heads // self._fold, -1, work.head_dim))
        hidden = np.tile(work.mask(span), (self._fold, 1))
        padded = np.pad(hidden, ((0, -len(hidden) % TILE_ROWS), (0, 0))).astype(np.float16)
        mask = self._tensor("f16", padded[None])
        out: int = ggml.flash_attn_ext(context, query, *caches, mask, work.head_dim**-0.5, 0, 0)
        if inputs.sinks is not None:
            ggml.flash_attn_ext_add_sinks(out, self._tensor("f32", inputs.sinks[None, None]))
        ggml.build_forward_expand(self.handle, out)
        return out

    def _tensor(self, name: str, array: NDArray[Any], row: int | None = None) -> int:
        """A copy of `array`. `row` counts the elements in a row that is given as bytes."""
        array = np.ascontiguousarray(array)
        shape = (row or array.shape[2], array.shape[1], array.shape[0])
        tensor: int = self._ggml.new_tensor_3d(self._context, TYPES[name], *shape)
        ctypes.memmove(self._ggml.get_data(tensor), array.ctypes.data, array.nbytes)
        return tensor
