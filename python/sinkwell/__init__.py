"""The KV cache, and the attention over it, for LLM inference."""

from . import _surface, borrowed
from ._attention import attention
from ._core import (
    Cache,
    PrefixIndex,
    Recording,
    Sequence,
    Step,
    Tree,
    info,
    inspect_saved,
    longest_forward,
    peak_bytes,
    set_threads,
    split_layers,
)
from ._errors import ArgumentError, CapacityError, DeviceError, Error, FormatError, StateError
from ._layer import Layer, Rope, mask
from ._saved import SavedInfo

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Cache",
    "CapacityError",
    "DeviceError",
    "Error",
    "FormatError",
    "Layer",
    "PrefixIndex",
    "Recording",
    "Rope",
    "SavedInfo",
    "Sequence",
    "StateError",
    "Step",
    "Tree",
    "attention",
    "borrowed",
    "info",
    "inspect_saved",
    "longest_forward",
    "mask",
    "peak_bytes",
    "set_threads",
    "split_layers",
]
_surface.publish(__name__)
