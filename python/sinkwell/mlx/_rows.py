"""Gets a layer's keys and values out of a sequence and into one, by way of the saved format.

That format is fixed, and docs/reference/file-format.md describes it. Rows are
[tokens, kv_heads, dim]: the sink tokens, and then the latest tokens in order.
"""

import functools
import json
import zlib
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .._attention import attention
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
    header, data = _split(sequence.to_bytes())

    def raw(name: str) -> NDArray[np.uint8]:
        entry = header[f"layers.0.{name}"]
        start, end = entry["data_offsets"]
        return np.frombuffer(data[start:end], np.uint8).reshape(*entry["shape"][:2], -1)

    def rows(name: str, storage: str, dim: int) -> mx.array:
        if storage in FLOATS:
            return mx.array(raw(f"{name}s")).view(FLOATS[storage])
        levels = _levels(storage)[raw(f"{name}s")]
        mixed = levels.reshape(*levels.shape[:2], -1) * raw(f"{name}_scales").view(np.float32)
        return _unmixed(mx.array(mixed))[..., :dim]

    key, value = storages(layer)
    return rows("key", key, layer.head_dim), rows("value", value, layer.value_dim or layer.head_dim)


def sequence_of(
    pool: Cache, layer: Layer, keys: mx.array, values: mx.array, length: int
) -> Sequence:
    """A sequence of `length` tokens. If the rows are fewer, they must cover a whole window."""
    # Storing comes with attending, which a window of 1 makes cheap. The reserve keeps every row.
    rows = len(keys)
    scratch = Cache([replace(layer, window=1, sink_tokens=0)], rewind=rows)
    stored, key = scratch.new_sequence(), as_numpy(keys)
    with scratch.step({stored: rows}) as step:
        attention(step=step, layer=0, query=key, key=key, value=as_numpy(values))
    header, data = _split(stored.to_bytes())

    first_recent = length - (rows - layer.sink_tokens)
    oldest_query = first_recent + layer.window - 1 if layer.window and rows < length else 0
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


@functools.cache
def _levels(storage: str) -> NDArray[np.float32]:
    """What each byte of codes stands for, before its row's scale."""
    codes = np.arange(256)
    if storage == "int8":
        levels = codes / 128 - 1
    elif storage == "int4":
        levels = np.stack([codes % 16, codes // 16], axis=1) / 8 - 1
    else:
        sign, exponent, fraction = 1 - 2 * (codes >> 7), codes >> 3 & 15, codes & 7
        levels = sign * (1 + fraction / 8) * 2.0 ** (exponent - 7) / 256
    return np.asarray(levels, np.float32)


def _unmixed(mixed: mx.array) -> mx.array:
    channels = mixed.shape[-1]
    blocks = mixed.reshape(-1, channels & -channels)
    return mx.hadamard_transform(blocks, scale=1).reshape(mixed.shape) * mx.array(_signs(channels))


@functools.cache
def _signs(channels: int) -> NDArray[np.float32]:
    signs, state = np.empty(channels, np.float32), 1
    for channel in range(channels):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        signs[channel] = -1 if state >> 63 else 1
    return signs
