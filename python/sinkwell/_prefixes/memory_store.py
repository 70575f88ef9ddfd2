"""A store in the host's memory."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from .store import Store, check_fits, checked_size

# What Python takes for a key and its place, beside the entry.
OVERHEAD = 256


class MemoryStore(Store):
    """Keeps prefixes in this process's memory, for a cache on a GPU to spill to.

    Args:
        max_bytes: Beyond it, the entries that were used least recently are dropped.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = checked_size("MemoryStore: max_bytes", max_bytes)
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._bytes = 0
        self._changing = threading.Lock()

    def has(self, keys: Sequence[str]) -> list[bool]:
        return [key in self._entries for key in keys]

    def touch(self, keys: Sequence[str]) -> list[bool]:
        with self._changing:
            for key in filter(self._entries.__contains__, keys):
                self._entries.move_to_end(key)
            return self.has(keys)

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, entry: bytes) -> None:
        size = len(entry) + OVERHEAD
        check_fits(size, self._max_bytes)
        with self._changing:
            if key in self._entries:
                self._drop(key)
            while self._bytes + size > self._max_bytes:
                self._drop(next(iter(self._entries)))
            self._entries[key] = entry
            self._bytes += size

    def _drop(self, key: str) -> None:
        self._bytes -= len(self._entries.pop(key)) + OVERHEAD
