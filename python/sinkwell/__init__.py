"""The KV cache, and the attention over it, for LLM inference."""

from . import borrowed
from ._attention import attention
from ._core import (
    Cache,
    Sequence,
    Step,
    Tree,
    info,
    longest_forward,
    peak_bytes,
    set_threads,
    split_layers,
)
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
    "Tree",
    "attention",
    "borrowed",
    "info",
    "longest_forward",
    "mask",
    "peak_bytes",
    "set_threads",
    "split_layers",
]
