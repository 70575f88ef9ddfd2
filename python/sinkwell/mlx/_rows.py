"""Gets a layer's keys and values out of a sequence and into one, by way of the saved format.

That format is fixed, and docs/reference/file-format.md describes it. Rows are
[tokens, kv_heads, dim]: the sink tokens, and then the latest tokens in order.
"""

import json
import zlib
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .._core import Cache, Sequence
from .._layer import Layer

SIZE_BYTES = 8
FLOATS = {"f32": mx.float32, "f16": mx.float16, "bf16": mx.bfloat16}


def as_numpy(array: mx.array) -> NDArray[Any]:
    """Without a copy, but for bfloat16: NumPy has none, and float32 holds it exactly."""
    return np.asarray(array.astype(mx.float32) if array.dtype == mx.bfloat16 else array)


def storages(layer: Layer) -> tuple[str, str]:
    return (layer.storage, layer.storage) if isinstance(layer.storage, str) else layer.storage


def rows_of(layer: Layer, sequence: Sequence) -> tuple[mx.array, mx.array]:
    """All the keys and values that it holds, those of the rewind reserve included."""
    saved = sequence.to_bytes()
    whole = _keeping_all(layer)
    rows = _split(saved)[0]["layers.0.keys"]["shape"][0]
    keys, values = (
        mx.array(array).astype(FLOATS.get(storage, mx.float32))
        for array, storage in zip(
            _loaded(whole, saved, rows, 0).read(0)[1:], storages(layer), strict=True
        )
    )
    return keys, values


def sequence_of(
    pool: Cache, layer: Layer, keys: mx.array, values: mx.array, length: int
) -> Sequence:
    """A sequence of `length` tokens. If the rows are fewer, they must cover a whole window."""
    rows = len(keys)
    whole = _keeping_all(layer)
    stored = whole.new_sequence()
    with whole.step({stored: rows}) as step:
        step.store(0, key=as_numpy(keys), value=as_numpy(values))
    first_recent = length - (rows - layer.sink_tokens)
    oldest_query = first_recent + layer.window - 1 if layer.window and rows < length else 0
    return _loaded(pool, stored.to_bytes(), length, oldest_query)


def _keeping_all(layer: Layer) -> Cache:
    return Cache([replace(layer, window=None, chunk=None, sink_tokens=0, streaming=False)])


def _loaded(pool: Cache, saved: bytes, length: int, oldest_query: int) -> Sequence:
    """The rows of `saved`, as those of a sequence of the pool's layer."""
    header, data = _split(saved)
    header["__metadata__"].update(
        layers=_split(pool.new_sequence().to_bytes())[0]["__metadata__"]["layers"],
        length=str(length),
        oldest_query=str(oldest_query),
        header_crc32="00000000",
    )
    header["__metadata__"]["header_crc32"] = f"{zlib.crc32(_encoded(header)):08x}"
    return pool.load(_encoded(header) + data)


def _split(saved: bytes) -> tuple[dict[str, Any], memoryview]:
    end = SIZE_BYTES + int.from_bytes(saved[:SIZE_BYTES], "little")
    return json.loads(saved[SIZE_BYTES:end]), memoryview(saved)[end:]


def _encoded(header: dict[str, Any]) -> bytes:
    text = json.dumps(header).encode()
    return len(text).to_bytes(SIZE_BYTES, "little") + text
