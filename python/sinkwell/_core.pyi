from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from os import PathLike
from types import TracebackType
from typing import (
    Literal,
    Self,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    final,
    overload,
    type_check_only,
)

import numpy as np
from numpy.typing import NDArray

from ._layer import Layer
from ._saved import SavedInfo

_Source: TypeAlias = str | PathLike[str] | bytes | bytearray | memoryview

@final
class Tree:
    """Drafts that branch: each node's parent, or -1 for a root."""

    def __init__(self, parents: Iterable[SupportsIndex]) -> None: ...
    def __len__(self) -> int: ...
    @property
    def parents(self) -> tuple[int, ...]:
        """Each node's parent, or -1 for a root."""
    @property
    def depths(self) -> tuple[int, ...]:
        """Each node's depth, 0 for a root."""

@final
class Sequence:
    """One stream of tokens, from Cache.new_sequence or Sequence.fork."""

    @property
    def length(self) -> int:
        """Tokens committed so far."""
    @property
    def rewindable(self) -> int:
        """The most that rewind accepts now."""
    def rewind(self, tokens: SupportsIndex) -> None:
        """Forget the last tokens."""
    def fork(self) -> Sequence:
        """An independent sequence that shares this one's pages."""
    def read(
        self, layer: SupportsIndex
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
        """The positions, keys and values that the next query may see in a layer."""
    def free(self) -> None:
        """Give the pages back now, without waiting for collection."""
    def save(self, path: str | PathLike[str], *, metadata: Mapping[str, str] | None = None) -> None:
        """Write a safetensors file. An older one is replaced whole or not at all."""
    def to_bytes(self, *, metadata: Mapping[str, str] | None = None) -> bytes:
        """What save would write."""

@final
class Recording:
    """What a CUDA graph reads of a step, from Step.record. Keep it with the graph."""

@final
class Step:
    """One forward pass, from Cache.step."""

    @property
    def positions(self) -> NDArray[np.int64]:
        """The position of each token, as int64."""
    def store(self, layer: SupportsIndex, *, key: object, value: object = None) -> None:
        """Store a layer's keys and values without attending."""
    def accept(self, sequence: Sequence, tokens: SupportsIndex | Iterable[SupportsIndex]) -> None:
        """Have commit keep only a sequence's first tokens, or a path through its tree."""
    def commit(self) -> None:
        """Make the accepted tokens part of their sequences."""
    def abort(self) -> None:
        """Leave every sequence as it was before the step."""
    def record(self) -> Recording:
        """Have the calls of attention that follow go into a CUDA graph."""
    def replay(self, recording: Recording, launch: Callable[[], object]) -> None:
        """Attend the recording's layers by calling launch, which launches its graph."""
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

@final
class Cache:
    """The layers of one model, and a pool of pages for its sequences."""

    def __init__(
        self,
        layers: Iterable[Layer | None],
        *,
        max_forward: int | None = None,
        rewind: int = 0,
        max_bytes: int | None = None,
        device: str = "cpu",
        page_folder: str | PathLike[str] | None = None,
    ) -> None: ...
    def new_sequence(self) -> Sequence:
        """An empty sequence."""
    @overload
    def load(self, source: _Source, *, return_metadata: Literal[False] = False) -> Sequence:
        """A new sequence from a path or from bytes that a cache with equal layers saved."""
    @overload
    def load(
        self, source: _Source, *, return_metadata: Literal[True]
    ) -> tuple[Sequence, dict[str, str]]: ...
    def step(
        self,
        tokens: Mapping[Sequence, SupportsIndex | Tree],
        *,
        spans: Mapping[Sequence, Iterable[tuple[SupportsIndex, SupportsIndex]]] | None = None,
    ) -> Step:
        """Begin a step: check the limits and reserve every page."""
    def bytes_needed(self, tokens: Mapping[Sequence, SupportsIndex | Tree]) -> int:
        """What such a step would add to bytes_in_use while it is open."""
    def longest_forward(self, tokens: Mapping[Sequence, SupportsIndex | Tree]) -> int:
        """The longest chunk at which all these tokens fit, or 0."""
    def trim(self) -> None:
        """Give the memory of free pages back to the system."""
    @property
    def bytes_in_use(self) -> int:
        """Live pages, shared ones once."""
    @property
    def bytes_available(self) -> int | None:
        """What max_bytes leaves, or None without it."""

@final
class PrefixPin:
    """Keeps a prefix in memory until it is released or garbage-collected."""

    @property
    def length(self) -> int:
        """How many tokens it keeps. 0 once it is released."""
    def release(self) -> None:
        """Let the prefix give way again."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...

class Text:
    def __init__(self, tokens: Iterable[SupportsIndex], namespace: str) -> None: ...
    def __len__(self) -> int: ...
    def resized(self, length: int, /) -> Text: ...
    def to_bytes(self) -> tuple[bytes, bytes]: ...

class Checkpoints:
    def __init__(
        self, cache: Cache, interval: int | None, max_bytes: int | None, stateful: bool
    ) -> None: ...
    def lookup(self, text: Text, with_state: bool, /) -> Sequence | tuple[Sequence, bytes]: ...
    def match(self, text: Text, /) -> tuple[int, int]: ...
    def pin(self, text: Text, /) -> PrefixPin: ...
    def mark(self, sequence: Sequence, length: SupportsIndex) -> bool: ...
    def insert(self, sequence: Sequence, text: Text, state: object) -> bool: ...
    def clear(self) -> None: ...
    def stats(self) -> dict[str, int]: ...

class Copied(Enum):
    done = 0
    evicted = 1
    being_written = 2

_Run: TypeAlias = tuple[int, int, int]

class Transfer:
    @property
    def length(self) -> int: ...
    @property
    def oldest_query(self) -> int: ...
    def runs(self) -> list[_Run]: ...
    def state(self) -> bytes | None: ...
    def copy_out(self, place: int, front: bytes, size: int, /) -> bytes | Copied: ...
    def copy_in(self, place: int, rows: memoryview, /) -> Copied: ...
    def publish(self) -> bool: ...
    def take_sequence(self) -> Sequence: ...

class Transfers:
    def __init__(self, checkpoints: Checkpoints, /) -> None: ...
    def layers(self) -> str: ...
    @property
    def groups(self) -> int: ...
    def page_at(self, group: int, position: int, /) -> _Run: ...
    def bytes_of(self, run: _Run, /) -> int: ...
    def from_checkpoints(self, text: Text, /) -> list[Transfer]: ...
    def from_sequence(self, sequence: Sequence, text: Text) -> Transfer: ...
    def plan(
        self, text: Text, length: int, oldest_query: int, whole_pages: bool, /
    ) -> tuple[list[_Run], int, bool]: ...
    def to_checkpoint(
        self, text: Text, length: int, whole_pages: bool, state: bytes | memoryview, /
    ) -> Transfer: ...
    def to_sequence(self, text: Text, oldest_query: int, /) -> Transfer: ...

def checksum(data: bytes | memoryview, /) -> int: ...
def to_flag(name: str, flag: object) -> bool: ...

@type_check_only
class Info(TypedDict):
    version: str
    isa: str
    isas: list[str]
    threads: int
    threading: str
    cuda_kernel: str
    cuda_kernels: list[str]
    xpu_kernel: str

def info() -> Info:
    """The version, the kernel in use, those available, and the threads."""

def inspect_saved(source: _Source) -> SavedInfo:
    """The layers, length and metadata of a saved sequence, from its header alone."""

def set_threads(threads: int | None) -> None:
    """Set the process's thread count. None restores the default."""

def peak_bytes(
    layers: Iterable[Layer | None],
    *,
    context: int,
    sequences: int = 1,
    max_forward: int | None = None,
    rewind: int = 0,
    device: str = "cpu",
) -> int:
    """The most that bytes_in_use can reach."""

def longest_forward(
    layers: Iterable[Layer | None],
    max_bytes: int,
    *,
    context: int,
    sequences: int = 1,
    rewind: int = 0,
    device: str = "cpu",
) -> int:
    """The largest max_forward whose peak_bytes is within max_bytes, or 0."""

def split_layers(layers: Iterable[Layer | None], weights: Iterable[float]) -> list[range]:
    """One range of layers for each weight. Layers that share stay with their owner."""

class Ring:
    def __init__(self, layer: Layer, max_forward: int, max_length: int | None, /) -> None: ...
    @property
    def bytes(self) -> int: ...
    def attend(
        self,
        memory: NDArray[np.uint8],
        position: int,
        query: object,
        key: object,
        value: object,
        out: object,
        scale: float | None,
        softcap: float | None,
        sinks: object,
        /,
    ) -> None: ...

def validate(layer: Layer) -> None: ...
def fill_mask(
    layer: Layer, queries: NDArray[np.int64], keys: NDArray[np.int64], visible: NDArray[np.bool_]
) -> None: ...
def attend(
    step: Step,
    layer: int,
    query: object,
    key: object,
    value: object,
    out: object,
    lse: object,
    scale: float | None,
    softcap: float | None,
    sinks: object,
    alibi_slopes: object,
    stream: object,
    spans: bool,
    selection: object,
) -> None: ...
def store(step: Step, layer: int, key: object, value: object, stream: object) -> None: ...

PAGE_TOKENS: int
FLASH_FIELDS: tuple[str, ...]

def attend_flash(call: tuple[object, ...], stream: object, /) -> tuple[object, object]: ...
def attend_flash_if_plain(
    call: tuple[object, ...], stream: object, /
) -> tuple[object, object] | None: ...

@final
class PackedLayer:
    def __init__(self, layer: Layer, /) -> None: ...
    @property
    def token_bytes(self) -> int: ...
    def store(self, blocks: object, key: object, value: object, slots: object, /) -> None: ...
    def attend(
        self,
        blocks: object,
        query: object,
        out: object,
        offsets: object,
        lengths: object,
        table: object,
        causal: bool,
        scale: float,
        softcap: float | None,
        sinks: object,
        alibi_slopes: object,
        /,
    ) -> None: ...

def store_on_gpu(
    key_pages: object,
    value_pages: object,
    key: object,
    value: object,
    slots: object,
    key_scale: float | None,
    value_scale: float | None,
    stream: object,
    /,
) -> None: ...
def check_gpus() -> None: ...
def attend_borrowed(
    entries: list[tuple[object, ...]],
    query: object,
    key_pages: object,
    value_pages: object,
    new: list[tuple[object, ...]],
    rule: tuple[int | None, int, int | None, int | None],
    value_query: object,
    out: object,
    lse: object,
    scale: float | None,
    softcap: float | None,
    sinks: object,
    stream: object,
    selection: object,
) -> None: ...
def store_borrowed(
    key_pages: object, value_pages: object, new: list[tuple[object, ...]], stream: object
) -> None: ...
def merge_borrowed(
    parts: list[tuple[object, object]], out: object, lse: object, stream: object
) -> None: ...
def value_dim(step: Step, layer: int) -> int: ...
