"""OpenVINO's PagedAttention node, with the precision of its cache set and checked."""

import itertools
import math
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..inputs import Floats, Inputs
from ..runner import Runner, Setting, UnsupportedError
from ..storage import Width
from ..workloads import Workload

# Importing it otherwise reports to its maker. Without this package it uses a stub of its own.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402
from openvino.op import _PagedAttentionExtension  # noqa: E402

INTEGERS = {8: "u8", 4: "u4"}
BLOCK = 32
FILL_TOKENS = 32 * BLOCK
SCHEDULE = ("past_lens", "subsequence_begins", "block_indices", "block_indices_begins")


class Library:
    def __init__(self, threads: int) -> None:
        self.version: str = ov.__version__.split("-")[0]
        self._threads = threads
        self._core = ov.Core()
        native = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._halves = [name for name, it in (("bf16", "BF16"), ("f16", "FP16")) if it in native]

    def settings(self, inputs: Inputs, width: Width) -> dict[str, Setting]:
        settings: dict[str, Setting] = {}
        for compute in ["f32"] if 32 in width else ["f32", *self._halves]:
            names = {32: "f32", 16: "bf16" if compute == "bf16" else "f16", **INTEGERS}
            cache = names[width.key], names[width.value]
            label = f"{','.join(dict.fromkeys(cache))}, computed in {compute}"
            settings[label] = partial(self._runner, cache, compute)
        return settings

    def _runner(self, cache: tuple[str, str], compute: str, inputs: Inputs) -> Runner:
        """One graph holds a step's layers. The blocks of a batch lie in random order."""
        work = inputs.work
        # With an integer cache, values narrower than the keys give wrong outputs.
        if set(cache) & set(INTEGERS.values()):
            inputs = inputs.with_equal_widths()
        model = self._compile(inputs.work, inputs.sinks, cache, compute)
        lean = replace(inputs.work, heads=work.kv_heads, layers=1)
        history = _stored_history(self._compile(lean, None, cache, compute), inputs)
        counts = [-(-span // BLOCK) for span in work.spans]
        table = np.arange(sum(counts))
        if len(counts) > 1:
            np.random.default_rng(0).shuffle(table)
        contents = np.concatenate([np.arange(count) for count in counts])[np.argsort(table)]
        held = [span - work.queries for span in work.spans]
        feeds = _feeds(inputs.query, inputs.key, inputs.value, held, [work.queries] * len(held))
        feeds |= _schedule(table, counts)
        size = work.layers * len(table) * sum(blocks[0].nbytes for blocks in history)
        requests = []
        for _ in range(inputs.copies(size)):
            layers = [[blocks[contents] for blocks in history] for _ in range(work.layers)]
            requests.append((_request(model, feeds, layers), layers))
        turns = itertools.cycle(requests)
        results: list[Any] = [None]

        def call() -> None:
            results[0] = next(turns)[0].infer(share_outputs=True)

        def output() -> Floats:
            out = np.array(results[0][work.layers - 1], np.float32)
            return out.reshape(len(out), work.heads, -1)[..., : work.value_dim]

        return Runner(call, output, work.layers)

    def _compile(
        self, work: Workload, sinks: Floats | None, cache: tuple[str, str], compute: str
    ) -> Any:
        options = {
            "KEY_CACHE_PRECISION": cache[0],
            "VALUE_CACHE_PRECISION": cache[1],
            "INFERENCE_PRECISION_HINT": compute,
            "INFERENCE_NUM_THREADS": self._threads,
            "PERFORMANCE_HINT": "LATENCY",
        }
        model = self._core.compile_model(_model(work, sinks), "CPU", options)
        nodes = model.get_runtime_model().get_ordered_ops()
        kinds = [node.get_rt_info()["layerType"].astype(str) for node in nodes]
        if kinds.count("PagedAttention") != work.layers:
            raise UnsupportedError("its compiled graph lacks the PagedAttention node")
        chosen = tuple(port.element_type.get_type_name() for port in _cache_ports(model, 0))
        if chosen != cache:
            raise UnsupportedError(f"it chose a cache of {chosen}, not {cache}")
        return model


def _cache_ports(model: Any, layer: int) -> list[Any]:
    return [model.input(f"{name}_cache.{layer}") for name in ("key", "value")]


def _model(work: Workload, sinks: Floats | None) -> Any:
    sizes = {
        "query": work.heads * work.head_dim,
        "key": work.kv_heads * work.head_dim,
        "value": work.kv_heads * work.value_dim,
    }
    tokens = [ops.parameter([-1, size], ov.Type.f32, name=name) for name, size in sizes.items()]
    schedule = [ops.parameter([-1], ov.Type.i32, name=name) for name in SCHEDULE]
    longest = ops.parameter([], ov.Type.i32, name="max_context_len")
    parameters, outputs = [*tokens, *schedule, longest], []
    options = _options(work, longest, sinks)
    for layer in range(work.layers):
        caches = [
            ops.parameter([-1] * 4, ov.Type.dynamic, name=f"{name}_cache.{layer}")
            for name in ("key", "value")
        ]
        arguments = (*tokens, *caches, *schedule, *options)
        node = _PagedAttentionExtension([argument.output(0) for argument in arguments])
        facts = node.get_rt_info()
        facts["num_k_heads"] = facts["num_v_heads"] = work.kv_heads
        facts["k_head_size"], facts["v_head_size"] = work.head_dim, work.value_dim
        parameters += caches
        outputs.append(node.output(0))
    return ov.Model(outputs, parameters)


def _options(work: Workload, longest: Any, sinks: Floats | None) -> list[Any]:
    """The node's inputs from the scale on. Releases add to them: these are those of 2026.5."""
    integers, floats, flags = (ops.constant(np.zeros(0, t)) for t in ("i4", "f4", "u1"))
    zero = ops.constant(np.array(0, np.int32))
    window = work.window if work.window and max(work.spans) > work.window else 0
    logits = np.zeros((0,) * 4, np.float32) if sinks is None else sinks.reshape(1, -1, 1, 1)
    return [
        ops.constant(np.array(work.head_dim**-0.5, np.float32)),
        ops.constant(np.array(window, np.int32)),
        floats,  # ALiBi
        longest,
        integers,  # score aggregation
        *(integers, integers, floats),  # cache rotation
        *(floats, zero, zero),  # XAttention
        ops.constant(logits),
        *(zero, integers, integers, integers),  # adaptive eviction
        integers,  # token types
        *(flags, integers),  # a mask among the queries
    ]


def _feeds(
    query: Floats, key: Floats, value: Floats, held: list[int], new: list[int]
) -> dict[str, NDArray[Any]]:
    arrays = {"query": query, "key": key, "value": value}
    return {name: array.reshape(len(array), -1) for name, array in arrays.items()} | {
        "past_lens": np.array(held, np.int32),
        "subsequence_begins": np.cumsum([0, *new], dtype=np.int32),
        "max_context_len": np.array(max(held) + max(new), np.int32),
    }


def _schedule(table: NDArray[Any], counts: list[int]) -> dict[str, NDArray[Any]]:
    return {
        "block_indices": table.astype(np.int32),
        "block_indices_begins": np.cumsum([0, *counts], dtype=np.int32),
    }


def _request(model: Any, feeds: dict[str, NDArray[Any]], layers: list[list[NDArray[Any]]]) -> Any:
    """`layers` has the key and value blocks of each, as [blocks, bytes]. They are not copied."""
    request = model.create_infer_request()
    for name, array in feeds.items():
        request.set_tensor(name, ov.Tensor(np.array(array, order="C")))
    for layer, caches in enumerate(layers):
        for port, blocks in zip(_cache_ports(model, layer), caches, strict=True):
            shape = ov.Shape([len(blocks), *_block_shape(port)])
            request.set_tensor(port, ov.Tensor(blocks, shape, port.element_type))
    return request


def _block_shape(port: Any) -> list[int]:
    return [size.get_length() for size in list(port.partial_shape)[1:]]


def _stored_history(model: Any, inputs: Inputs) -> list[NDArray[np.uint8]]:
    """The blocks' format is private, so the node writes them: cheaply, each as a sequence.

    `model` has one layer, and no more query heads than KV heads.
    """
    count = -(-max(inputs.work.spans) // BLOCK)
    history = [
        np.zeros((count, math.prod(_block_shape(port)) * port.element_type.bitwidth // 8), np.uint8)
        for port in _cache_ports(model, 0)
    ]
    keys, values = inputs.seen_history()
    for first in range(0, len(keys), FILL_TOKENS):
        key, value = keys[first : first + FILL_TOKENS], values[first : first + FILL_TOKENS]
        new = [min(BLOCK, len(key) - start) for start in range(0, len(key), BLOCK)]
        feeds = _feeds(key, key, value, [0] * len(new), new)
        feeds |= _schedule(first // BLOCK + np.arange(len(new)), [1] * len(new))
        _request(model, feeds, [history]).infer(share_outputs=True)
    return history
