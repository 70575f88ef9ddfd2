"""The KV cache, and the attention over it, for LLM inference."""

from . import _surface, borrowed
from ._attention import attention
from ._core import (
    Cache,
    PrefixPin,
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
from ._prefixes.disk_store import DiskStore
from ._prefixes.index import PrefixIndex
from ._prefixes.memory_store import MemoryStore
from ._prefixes.redis_store import RedisStore
from ._prefixes.store import Store
from ._prefixes.swapping import Swapped
from ._saved import SavedInfo

__version__ = "0.2.0"

__all__ = [
    "ArgumentError",
    "Cache",
    "CapacityError",
    "DeviceError",
    "DiskStore",
    "Error",
    "FormatError",
    "Layer",
    "MemoryStore",
    "PrefixIndex",
    "PrefixPin",
    "Recording",
    "RedisStore",
    "Rope",
    "SavedInfo",
    "Sequence",
    "StateError",
    "Step",
    "Store",
    "Swapped",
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
