"""`sinkwell.PrefixIndex`."""

from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import (
    Any,
    Literal,
    NoReturn,
    NotRequired,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    cast,
    final,
    overload,
)

from .._core import Cache, Checkpoints, PrefixPin, Sequence, Text, to_flag
from .._errors import ArgumentError
from .._limits import listed
from .store import Store, checked_seconds
from .swapping import Swapped, Swapper
from .tiers import FLUSH_SECONDS, Tiers, end_orphans
from .workers import Workers

MOST_STORES = 16
PREFETCH_THREADS = 4

Tokens: TypeAlias = Iterable[SupportsIndex]


class PrefixStats(TypedDict):
    lookups: int
    hits: int
    hit_tokens: int
    checkpoints: int
    evictions: int
    bytes: int
    idle_bytes: int
    store_hits: NotRequired[int]
    store_bytes_read: NotRequired[int]
    store_bytes_written: NotRequired[int]
    store_errors: NotRequired[int]
    store_dropped: NotRequired[int]


@final
class PrefixIndex:
    """Finds the longest prefix of a text that has been computed before.

    Args:
        cache: It may have only one index, whose pages live in the room that its sequences leave.
        interval: With a window, a checkpoint is kept every so many tokens.
        max_bytes: The most that checkpoints may hold in the cache.
        stateful: For recurrent layers: every insert brings a state, and a hit ends where one did.
        stores: Each gets all that is inserted, and they are asked in order for what memory lacks.
        timeout: The most seconds for which a call waits for the stores.

    A call with `in_memory=True` leaves the stores out, and so never waits.
    """

    def __init__(
        self,
        cache: Cache,
        *,
        interval: int | None = 1024,
        max_bytes: int | None = None,
        stateful: bool = False,
        stores: Iterable[Store] = (),
        timeout: float = 5.0,
    ) -> None:
        stores = checked_stores(stores)
        timeout = checked_seconds("PrefixIndex: timeout", timeout)
        stateful = to_flag("PrefixIndex: stateful", stateful)
        end_orphans(cache)
        memory = Checkpoints(cache, interval, max_bytes, stateful)
        self._tiers = (
            Tiers(self, cache, memory, stores, timeout=timeout, stateful=stateful)
            if stores
            else None
        )
        self._memory = memory
        self._swapper = Swapper(memory, stateful=stateful)
        self._prefetchers = Workers(PREFETCH_THREADS)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "A PrefixIndex cannot be copied or pickled. Share this one, or give each a store."
        )

    @overload
    def lookup(
        self,
        tokens: Tokens,
        *,
        namespace: str = "",
        return_state: Literal[False] = False,
        in_memory: bool = False,
    ) -> Sequence: ...

    @overload
    def lookup(
        self,
        tokens: Tokens,
        *,
        namespace: str = "",
        return_state: Literal[True],
        in_memory: bool = False,
    ) -> tuple[Sequence, bytes]: ...

    def lookup(
        self,
        tokens: Tokens,
        *,
        namespace: str = "",
        return_state: bool = False,
        in_memory: bool = False,
    ) -> Any:
        """A new sequence with the longest known prefix, short of the last token. May be empty."""
        return_state = to_flag("lookup: return_state", return_state)
        text = Text(tokens, namespace)
        if tiers := self._tiers_unless(in_memory):
            tiers.fetch(text)
        return self._memory.lookup(text, return_state)

    def match(self, tokens: Tokens, *, namespace: str = "", in_memory: bool = False) -> int:
        """The length that `lookup` would give. It loads nothing and changes nothing."""
        return self._match(tokens, namespace, in_memory)[0]

    def bytes_needed(self, tokens: Tokens, *, namespace: str = "", in_memory: bool = False) -> int:
        """The most that `lookup` would add to the cache's `bytes_in_use`. It changes nothing."""
        return self._match(tokens, namespace, in_memory)[1]

    def prefetch(self, tokens: Tokens, *, namespace: str = "") -> "Future[int]":
        """Loads in the background what `lookup` would. The result is the length then in memory."""
        return self._prefetchers.submit(partial(self._prefetch, Text(tokens, namespace)))

    def pin(self, tokens: Tokens, *, namespace: str = "", in_memory: bool = False) -> PrefixPin:
        """Keeps the longest known prefix in memory until released. It may be the whole text."""
        text = Text(tokens, namespace)
        if tiers := self._tiers_unless(in_memory):
            tiers.fetch(text.resized(len(text) + 1))  # A lookup leaves out the last token.
        return self._memory.pin(text)

    def mark(self, sequence: Sequence, length: SupportsIndex) -> bool:
        """Ask for a checkpoint at this length. False if that is too far behind."""
        return self._memory.mark(sequence, length)

    def insert(
        self, sequence: Sequence, tokens: Tokens, *, namespace: str = "", state: Any = None
    ) -> bool:
        """Say that the sequence starts with these tokens, so that lookups find them.

        `state` is bytes or a contiguous array. The stores get the checkpoints in the background.
        """
        text = Text(tokens, namespace)
        is_kept = self._memory.insert(sequence, text, state)
        if self._tiers:
            self._tiers.write(text)
        return is_kept

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Waits until every store has what was inserted. False if one lacks some of it."""
        timeout = checked_seconds("flush: timeout", timeout)
        return self._tiers.flush(timeout) if self._tiers else True

    def swap_out(self, sequence: Sequence, tokens: Tokens, *, namespace: str = "") -> Swapped:
        """Copies a sequence to the host's memory, and frees it. `tokens` start with its own."""
        return self._swapper.swap_out(self._memory, sequence, Text(tokens, namespace))

    def swap_in(self, swapped: Swapped) -> Sequence:
        """A sequence like the one that was swapped out, sharing the pages that the index has."""
        return self._swapper.swap_in(swapped)

    def clear(self) -> None:
        """Drop every checkpoint that is not pinned, after a `flush`. The stores keep theirs."""
        self.flush()
        self._memory.clear()

    def stats(self) -> PrefixStats:
        """Counts of lookups, hits, checkpoints and bytes, and of what any stores have done."""
        stats = self._memory.stats() | (self._tiers.counts() if self._tiers else {})
        return cast(PrefixStats, stats)

    def _tiers_unless(self, in_memory: bool) -> Tiers | None:
        return None if to_flag("in_memory", in_memory) else self._tiers

    def _match(self, tokens: Tokens, namespace: str, in_memory: bool) -> tuple[int, int]:
        return (self._tiers_unless(in_memory) or self._memory).match(Text(tokens, namespace))

    def _prefetch(self, text: Text) -> int:
        if self._tiers:
            self._tiers.fetch(text)
        return self._memory.match(text)[0]


def checked_stores(stores: Iterable[Store]) -> list[Store]:
    """A wrong one is named by its type alone, since it may be a URL with a password."""
    if isinstance(stores, str) or not isinstance(stores, Iterable):
        raise ArgumentError(
            f"PrefixIndex: stores is a {type(stores).__name__}, but must be a list of stores."
        )
    stores = listed("PrefixIndex: stores", stores, MOST_STORES)
    for store in stores:
        if not isinstance(store, Store):
            raise ArgumentError(
                f"PrefixIndex: stores has a {type(store).__name__}, but each must be a DiskStore, "
                "a RedisStore, a MemoryStore or of your own subclass of Store."
            )
    return stores
