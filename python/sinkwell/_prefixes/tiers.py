"""All that lies behind an index's own memory."""

import atexit
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import TypeVar

from .._core import Cache, Checkpoints, Text, Transfer, Transfers
from .entries import Keys, cache_digest
from .loading import load_longest
from .search import Search
from .store import Store
from .tier import Tier
from .writing import write

COUNTS = (
    *("store_hits", "store_bytes_read", "store_bytes_written"),
    *("store_errors", "store_dropped"),
)
FLUSH_SECONDS = 60.0

_Result = TypeVar("_Result")
_every: "weakref.WeakSet[Tiers]" = weakref.WeakSet()


class Tiers:
    """Its queued writes keep it alive, and with it the checkpoints, after its `owner` has gone."""

    def __init__(
        self,
        owner: object,
        cache: Cache,
        memory: Checkpoints,
        stores: Sequence[Store],
        *,
        timeout: float,
        stateful: bool,
    ) -> None:
        self._owner, self._cache = weakref.ref(owner), weakref.ref(cache)
        self._memory = memory
        self._transfers = Transfers(memory)
        self._digest = cache_digest(self._transfers.layers(), stateful)
        self._tiers = [Tier(store, timeout) for store in stores]
        self._timeout = timeout
        self._is_stateful = stateful
        _every.add(self)

    def match(self, text: Text) -> tuple[int, int]:
        """The length that a lookup would give, and the bytes that it would bring into use."""
        deadline = monotonic() + self._timeout
        length, size = self._memory.match(text)
        keys = Keys(self._digest, text)
        for tier in self._tiers:
            if length < len(text) - 1:
                search = partial(self._search, Search.best, tier, text, keys, length)
                if prefix := tier.ask(search, deadline):
                    length, size = min(prefix.length, len(text) - 1), prefix.bytes
        return length, size

    def fetch(self, text: Text) -> None:
        """Has the index hold the longest prefix that any store has."""
        deadline = monotonic() + self._timeout
        keys = Keys(self._digest, text)
        for place, tier in enumerate(self._tiers):
            if (known := self._memory.match(text)[0]) >= len(text) - 1:
                return
            search = partial(self._search, load_longest, tier, text, keys, known)
            if length := tier.ask(search, deadline):
                tier.counts["store_hits"] += 1
                # That is a use of its entries, and the stores before this one should have them too.
                self.write(text.resized(length), self._tiers[: place + 1])

    def write(self, text: Text, tiers: Sequence[Tier] | None = None) -> None:
        """Queues the checkpoints among these tokens."""
        checkpoints = self._transfers.from_checkpoints(text)
        is_whole = len(text) == (checkpoints[-1].length if checkpoints else 0)
        for tier in tiers or self._tiers:
            if checkpoints:
                tier.queue(partial(self._write, tier, checkpoints, text, is_whole), len(text))
            elif not is_whole:
                tier.drop()

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        deadline = monotonic() + timeout
        outcomes = [tier.flush(deadline) for tier in self._tiers]
        return all(outcomes)

    def counts(self) -> dict[str, int]:
        return {name: sum(tier.counts[name] for tier in self._tiers) for name in COUNTS}

    def _write(self, tier: Tier, checkpoints: list[Transfer], text: Text, is_whole: bool) -> bool:
        return write(tier, self._transfers, checkpoints, Keys(self._digest, text)) and is_whole

    def _search(
        self, use: Callable[[Search], _Result], tier: Tier, text: Text, keys: Keys, known: int
    ) -> _Result:
        return use(
            Search(tier, self._transfers, text, keys, known=known, stateful=self._is_stateful)
        )


def end_orphans(cache: object) -> None:
    """A cache has one index at a time, so the writes of an earlier one must end first."""
    for tiers in list(_every):
        if tiers._cache() is cache and tiers._owner() is None:
            tiers.flush()
            vars(tiers).pop("_memory", None)


@atexit.register
def _flush_all() -> None:
    deadline = monotonic() + FLUSH_SECONDS
    for tiers in list(_every):
        tiers.flush(deadline - monotonic())
