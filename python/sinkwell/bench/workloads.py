"""What is timed."""

import heapq
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._core import Tree, peak_bytes
from .._layer import Layer
from .storage import Storage


@dataclass(frozen=True)
class Workload:
    """One causal attention call, in which each sequence appends its last `queries` tokens."""

    name: str
    heads: int
    kv_heads: int
    head_dim: int
    _: KW_ONLY
    queries: int
    # Each sequence's length, the new tokens included.
    keys: tuple[int, ...]
    window: int | None = None
    sinks: bool = False
    # Values are this many leading channels of the keys, and are stored once.
    values_in_keys: int | None = None
    # A step attends this many layers, and a call's time is its share.
    layers: int = 1
    # Calls cycle through copies of the cache, so that it comes from memory as inside a model.
    cold: bool = False
    # The new tokens are drafts: a tree of these parents or else a chain, of which some are kept.
    parents: tuple[int, ...] | None = None
    accepted: int | tuple[int, ...] | None = None

    @property
    def value_dim(self) -> int:
        return self.values_in_keys or self.head_dim

    @property
    def first_seen(self) -> int:
        """The earliest position that any query sees."""
        return max(0, min(self.keys) - self.queries + 1 - self.window) if self.window else 0

    @property
    def spans(self) -> list[int]:
        """Each sequence's tokens from `first_seen` on, which is all that a peer is made to hold."""
        return [keys - self.first_seen for keys in self.keys]

    def layer(self, storage: Storage) -> Layer:
        return Layer(
            self.kv_heads,
            self.head_dim,
            value_dim=self.value_dim,
            values_in_keys=self.values_in_keys is not None,
            window=self.window,
            storage=(storage.key, storage.value),
        )

    def mask(self, span: int) -> NDArray[np.float32]:
        """[queries, span], to be added to a chain's scores."""
        distance = np.arange(span - self.queries, span)[:, None] - np.arange(span)
        seen = (distance >= 0) & (distance < (self.window or span))
        return np.where(seen, np.float32(0), np.float32(-np.inf))

    def operations(self) -> tuple[int, int]:
        """Two for each product with a visible key, and with its value."""
        depths = Tree(self.parents).depths if self.parents else range(self.queries)
        pairs = sum(
            min(keys - self.queries + depth + 1, self.window or keys)
            for keys in self.keys
            for depth in depths
        )
        return 2 * pairs * self.heads * self.head_dim, 2 * pairs * self.heads * self.value_dim

    def visible_bytes(self, storage: Storage) -> int:
        """Of the keys and values that any query sees, with their scales."""
        tokens = sum(min(keys, (self.window or keys) + self.queries - 1) for keys in self.keys)
        # The difference leaves out what the library adds for rounding.
        full, many = [replace(self.layer(storage), window=None)], 1 << 16
        more = peak_bytes(full, context=2 * many) - peak_bytes(full, context=many)
        return tokens * more // many


@dataclass(frozen=True)
class Study:
    """Workloads that are timed in turn with one another, so that their ratios hold."""

    workloads: tuple[Workload, ...]
    # The ways into sinkwell, beside the cache from Python.
    interfaces: tuple[str, ...] = ()
    # A main study runs against the peers, and by default with every storage type.
    main: bool = True


def likeliest_drafts(nodes: int) -> tuple[int, ...]:
    """The tree that a drafter grows if its four best guesses are right at these rates."""
    rates = (0.55, 0.2, 0.1, 0.05)
    parents: list[int] = []
    candidates = [(-1.0, -1)]
    while len(parents) < nodes:
        chance, parent = heapq.heappop(candidates)
        for rate in rates:
            heapq.heappush(candidates, (chance * rate, len(parents)))
        parents.append(parent)
    return tuple(parents)


def deepest_path(parents: tuple[int, ...]) -> tuple[int, ...]:
    path = [int(np.argmax(Tree(parents).depths))]
    while parents[path[0]] >= 0:
        path.insert(0, parents[path[0]])
    return tuple(path)


def context_name(tokens: int, windowed: bool) -> str:
    return f"{'window' if windowed else 'full'}-{tokens / 1000:g}k"


CONTEXTS = (1_000, 2_560, 10_000, 25_600, 100_000, 256_000)
CONTEXT_WINDOW = 1_000
# Ends the name of a host's call when it is given sink logits.
WITH_SINKS = "+sinks"
# Ends it when the keys and values lie in ordinary pages, and not in huge ones.
SMALL_PAGES = "+small_pages"
HOST_CALLS = {
    "flash_attn": ("flash_attn", "flash_attn" + WITH_SINKS, "flash_attn" + SMALL_PAGES),
    "paged": ("paged", "paged" + WITH_SINKS),
}
HOSTS = tuple(HOST_CALLS)

_DECODE = Workload("decode-16k", 32, 8, 128, queries=1, keys=(16_384,), cold=True)
_DRAFTS = replace(_DECODE, queries=32, keys=(8_192,))
_TREE = likeliest_drafts(32)
_PATH = deepest_path(_TREE)
_MAIN = {
    _DECODE: HOSTS,
    replace(_DECODE, name="verify-8", queries=8, keys=(8_192,)): (),
    Workload("prefill", 32, 8, 128, queries=512, keys=(4_096,)): HOSTS,
    Workload(
        "decode-window", 64, 8, 64, queries=1, keys=(1_000,), window=128, sinks=True, layers=12
    ): ("c++",),
    Workload("prefill-window", 8, 4, 256, queries=512, keys=(3_000,), window=1_024): (),
    replace(
        _DECODE, name="decode-batch", keys=tuple(64 + i * (4_096 - 64) // 31 for i in range(32))
    ): HOSTS,
    Workload("decode-mqa", 128, 1, 576, queries=1, keys=(8_192,), values_in_keys=512): (),
}

STUDIES = {
    **{work.name: Study((work,), interfaces) for work, interfaces in _MAIN.items()},
    "tree": Study(
        (
            replace(_DRAFTS, name="chain-32", accepted=len(_PATH)),
            replace(_DRAFTS, name="tree-32", parents=_TREE, accepted=_PATH),
        ),
        main=False,
    ),
    "context": Study(
        tuple(
            replace(_DECODE, name=context_name(tokens, bool(window)), keys=(tokens,), window=window)
            for window in (None, CONTEXT_WINDOW)
            for tokens in CONTEXTS
        ),
        main=False,
    ),
}
MAIN_WORKLOADS = tuple(work.name for work in _MAIN)
INTERFACES = ("cache", "c++", *HOSTS)
