"""ONNX Runtime's GroupQueryAttention, with past and present bound to one buffer."""

import itertools
import os
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from ..inputs import Floats, Inputs
from ..runner import Runner, Setting, UnsupportedError
from ..storage import Width

# Its official builds otherwise report to their maker, from threads that would share the cores.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

FLOATS: dict[str, Any] = {"f32": np.float32, "f16": np.float16}
# Its scales are fixed beforehand. These suit unit normal values.
SCALES = {8: 4.5 / 127, 4: 2.5 / 7}
FATAL_ONLY = 4


class Library:
    def __init__(self, threads: int) -> None:
        self.version: str = onnxruntime.__version__
        self._threads = threads

    def settings(self, inputs: Inputs, width: Width) -> dict[str, Setting]:
        bits = width.key
        if bits != width.value:
            raise UnsupportedError("GroupQueryAttention stores keys and values in one type")
        if bits not in SCALES:
            return {f"f{bits}": partial(self._runner, FLOATS[f"f{bits}"], bits)}
        return {
            f"int{bits}, {name} queries": partial(self._runner, dtype, bits)
            for name, dtype in FLOATS.items()
        }

    def _runner(self, dtype: Any, bits: int, inputs: Inputs) -> Runner:
        """One graph holds a step's layers. A batch is padded to its longest sequence."""
        work, inputs = inputs.work, inputs.with_equal_widths()
        past = [_stored(array, dtype, bits).transpose(1, 0, 2) for array in inputs.seen_history()]
        feeds = _feeds(inputs, dtype, bits)
        session = self._session(_model(inputs, feeds, past[0], bits))
        out = np.empty_like(feeds["query"])
        size = work.layers * sum(work.spans) * sum(array[:, 0].nbytes for array in past)
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy

        def bind() -> tuple[Any, dict[str, Any]]:
            """The values come along, since the binding does not keep their memory alive."""
            values = {name: wrap(array) for name, array in feeds.items()}
            binding = session.io_binding()
            for layer in range(work.layers):
                binding.bind_ortvalue_output(f"out{layer}", wrap(out))
                for name, array in zip(("keys", "values"), past, strict=True):
                    cache = np.zeros((len(work.keys), *array.shape), array.dtype)
                    for row, span in zip(cache, work.spans, strict=True):
                        row[:, :span] = array[:, :span]
                    values[f"past_{name}{layer}"] = wrap(cache)
                    binding.bind_ortvalue_output(f"{name}{layer}", values[f"past_{name}{layer}"])
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            return binding, values

        turns = itertools.cycle([bind() for _ in range(inputs.copies(size))])
        return Runner(
            lambda: session.run_with_iobinding(next(turns)[0]),
            lambda: out.reshape(inputs.query.shape)[..., : work.value_dim].astype(np.float32),
            work.layers,
        )

    def _session(self, model: bytes) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = FATAL_ONLY  # errors come as exceptions too
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _stored(array: Floats, dtype: Any, bits: int) -> NDArray[Any]:
    if bits not in SCALES:
        return array.astype(dtype)
    half = 1 << (bits - 1)
    levels: NDArray[Any] = np.rint(array / SCALES[bits]).clip(-half, half - 1).astype(np.int8)
    if bits == 8:
        return levels
    nibbles: NDArray[np.uint8] = (levels + half).view(np.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def _feeds(inputs: Inputs, dtype: Any, bits: int) -> dict[str, NDArray[Any]]:
    work = inputs.work
    feeds = {
        name: array.reshape(len(work.keys), work.queries, -1).astype(dtype)
        for name, array in (("query", inputs.query), ("key", inputs.key), ("value", inputs.value))
    }
    feeds["last"] = np.array(work.spans, np.int32) - 1
    feeds["longest"] = np.array([max(work.spans)], np.int32)
    if inputs.sinks is not None:
        feeds["sinks"] = inputs.sinks.astype(dtype)
    if bits in SCALES:
        feeds["scale"] = np.array([SCALES[bits]], np.float32)
    return feeds


def _model(inputs: Inputs, feeds: dict[str, NDArray[Any]], stored: Any, bits: int) -> bytes:
    """`stored` is the keys of one sequence."""
    work = inputs.work
    cache = stored.dtype, (len(work.keys), *stored.shape)
    attributes: dict[str, Any] = {"num_heads": work.heads, "kv_num_heads": work.kv_heads}
    if work.window and max(work.spans) > work.window:
        attributes["local_window_size"] = work.window
    if bits in SCALES:
        attributes.update(
            k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR", kv_cache_bit_width=bits
        )
    optional = ["", "", "", "", *(n if n in feeds else "" for n in ("sinks", "scale", "scale"))]
    while optional and not optional[-1]:
        optional.pop()

    def declare(name: str, dtype: Any, shape: Any = None) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    nodes, results = [], []
    arguments = [declare(name, array.dtype, array.shape) for name, array in feeds.items()]
    for layer in range(work.layers):
        present = [f"keys{layer}", f"values{layer}"]
        past = [f"past_{name}" for name in present]
        arguments += [declare(name, *cache) for name in past]
        results += [declare(f"out{layer}", feeds["query"].dtype)]
        results += [declare(name, *cache) for name in present]
        nodes.append(
            helper.make_node(
                "GroupQueryAttention",
                ["query", "key", "value", *past, "last", "longest", *optional],
                [f"out{layer}", *present],
                domain="com.microsoft",
                **attributes,
            )
        )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "attention", arguments, results)
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    return model
