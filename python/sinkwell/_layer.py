"""What a layer stores and what its queries see."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core
from ._frameworks import empty_like, is_torch, to_numpy

StorageName: TypeAlias = Literal["f32", "f16", "bf16", "fp8", "int8", "int4"]
Storage: TypeAlias = StorageName | tuple[StorageName, StorageName]


@dataclass(frozen=True)
class Rope:
    """Rotary position embedding, which `attention` applies to queries and keys.

    Args:
        theta: Pair i turns by theta ** (-2i / dims) radians per position. 10,000 unless given.
        dims: How many leading channels are rotated. All, or two per frequency, unless given.
            In a layer with `values_in_keys`, they are those that follow the values.
        interleaved: Pairs are channels (2i, 2i + 1) in place of (i, i + dims / 2).
        frequencies: Radians per position for each pair, in place of `theta`.
        magnitude: A factor on cos and sin, as in YaRN.
    """

    theta: float | None = None
    _: KW_ONLY
    dims: int | None = None
    interleaved: bool = False
    frequencies: Collection[float] | None = None
    magnitude: float = 1.0

    def __post_init__(self) -> None:
        if self.frequencies is not None:
            radians = to_numpy("Rope: frequencies", self.frequencies, np.float64)
            object.__setattr__(self, "frequencies", tuple(radians.tolist()))


@dataclass(frozen=True)
class Layer:
    """One attention layer.

    The query at position p sees the key at j when j <= p and (j < sink_tokens or p - j < window).

    Args:
        kv_heads: How many heads of keys and values there are.
        head_dim: The size of a query and of a key.
        value_dim: The size of a value. `head_dim` unless given.
        values_in_keys: Values are the first `value_dim` channels of the keys, stored once.
        window: How many recent tokens a query sees: itself included, sink tokens not counted.
            None is full attention.
        sink_tokens: How many of a sequence's first tokens stay visible for ever.
        chunk: In place of a window: a query sees the keys with p // chunk == j // chunk.
        storage: "f32", "f16", "bf16", "fp8", "int8", "int4", or a (key, value) pair of those.
        rope: Without it, queries and keys are used as given.
        streaming: Measure RoPE and ALiBi distances inside the cache, as StreamingLLM does.
        shares: The index of an earlier, equal layer whose keys and values this one reads.
        recall: The layer keeps all its keys, and each query also sees so many from before its
            window, in the blocks of 16 that match it best. It needs a window and the CPU.
    """

    kv_heads: int
    head_dim: int
    _: KW_ONLY
    value_dim: int | None = None
    values_in_keys: bool = False
    window: int | None = None
    sink_tokens: int = 0
    chunk: int | None = None
    storage: Storage = "bf16"
    rope: Rope | None = None
    streaming: bool = False
    shares: int | None = None
    recall: int | None = None

    def __post_init__(self) -> None:
        storage: object = self.storage
        if isinstance(storage, list):
            object.__setattr__(self, "storage", tuple(storage))
        _core.validate(self)


def mask(layer: Layer, query_positions: Any, key_positions: Any) -> Any:
    """The layer's rule as [queries, keys] booleans, True where a query sees a key.

    The result is a PyTorch tensor if either list of positions is one, and otherwise NumPy's.
    """
    queries = to_numpy("mask: query_positions", query_positions, np.int64)
    keys = to_numpy("mask: key_positions", key_positions, np.int64)
    visible = empty_like(np.empty(0, np.bool_), (len(queries), len(keys)))
    _core.fill_mask(layer, queries, keys, visible)
    for positions in (query_positions, key_positions):
        if is_torch(positions):
            import torch

            return torch.from_numpy(visible).to(positions.device)
    return visible
