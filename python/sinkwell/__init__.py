"""The KV cache, and the attention over it, for LLM inference."""

from ._attention import attention
from ._core import Cache, Sequence, Step, info, set_threads
from ._errors import ArgumentError, CapacityError, DeviceError, Error, FormatError, StateError
from ._layer import Layer, Rope, mask

__all__ = [
    "ArgumentError",
    "Cache",
    "CapacityError",
    "DeviceError",
    "Error",
    "FormatError",
    "Layer",
    "Rope",
    "Sequence",
    "StateError",
    "Step",
    "attention",
    "info",
    "mask",
    "set_threads",
]
