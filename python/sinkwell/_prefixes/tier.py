"""One store as one index sees it: as something that may fail, lie or hang."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from .._errors import StoreWarning
from .entries import contents_of
from .store import Store
from .workers import Workers

# A failure that took at least PATIENCE seconds is followed by REST times as long without a call.
PATIENCE = 0.25
REST = 5
LONGEST_REST = 60.0
# The texts that wait to be written have at most so many tokens, and each counts as at least 1,024.
QUEUED_TOKENS = 2**24
MOST_DAMAGED = 2**16

_Result = TypeVar("_Result")


class Tier:
    def __init__(self, store: Store, timeout: float) -> None:
        self._store = store
        self.timeout = timeout
        self.counts: Counter[str] = Counter()
        # One load runs at a time, so that the next can share its pages.
        self.loader = Workers(1)
        self._askers = Workers(64)
        self._writer = Workers(1)
        # These count as absent, so that they are written anew.
        self._damaged: set[str] = set()
        self._overdue: list[Future[Any]] = []
        self._rest_ends = self._last_progress = 0.0
        self._has_dropped = False
        self._unwarned = threading.Lock()

    # These call the store, and so run in the background.

    def has(self, keys: Sequence[str]) -> list[bool]:
        return self._presence(self._store.has, keys)

    def touch(self, keys: Sequence[str]) -> list[bool]:
        found = self._presence(self._store.touch, keys)
        self._last_progress = monotonic()
        return found

    def _presence(
        self, ask: Callable[[Sequence[str]], Sequence[bool]], keys: Sequence[str]
    ) -> list[bool]:
        answers = zip(keys, self._timed(ask, keys) if keys else (), strict=True)
        return [bool(found) and key not in self._damaged for key, found in answers]

    def read(self, key: str, size: int | None = None) -> memoryview | None:
        """The entry's contents, or None if it has gone or is damaged."""
        entry = self._timed(self._store.get, key)
        if entry is None:
            self.fail("lost an entry while a prefix was being read")
            return None
        contents = contents_of(key, entry)
        if contents is None or size not in (None, len(contents)):
            if len(self._damaged) >= MOST_DAMAGED:
                self._damaged.clear()
            self._damaged.add(key)
            self.fail("has a damaged entry")
            return None
        self.counts["store_bytes_read"] += len(entry)
        return contents

    def write(self, key: str, entry: bytes) -> None:
        self._timed(self._store.put, key, entry)
        self._last_progress = monotonic()
        self._damaged.discard(key)
        self.counts["store_bytes_written"] += len(entry)

    def _timed(self, call: Callable[..., _Result], *arguments: object) -> _Result:
        start = monotonic()
        try:
            return call(*arguments)
        except Exception:
            self._rest(monotonic() - start)
            raise

    # These never wait for the store beyond a timeout.

    def ask(self, work: Callable[[], _Result], deadline: float) -> _Result | None:
        """What `work` returns by the deadline. After that it goes on, and nobody waits for it."""
        self._overdue = [future for future in self._overdue if future in self._askers.pending]
        if self._overdue or self._is_resting() or monotonic() >= deadline:
            return None
        future = self._askers.submit(partial(self._guarded, work))
        try:
            return future.result(deadline - monotonic())
        except TimeoutError:
            self._overdue.append(future)
            self._rest(self.timeout)
            self.fail(f"took longer than the timeout of {self.timeout:g} s")
            return None

    def queue(self, write: Callable[[], bool], tokens: int) -> None:
        """`write` says whether the store now has all of a text."""
        weight = max(tokens, 1024)
        if self._writer.weight and self._writer.weight + weight > QUEUED_TOKENS:
            self.drop()
        else:
            self._writer.submit(partial(self._write_or_drop, write), weight)

    def flush(self, deadline: float) -> bool:
        """Whether all that was queued since the last flush has been written."""
        start, last = monotonic(), list(self._writer.pending)[-1:]
        while last and not last[0].done():
            stalls = max(start, self._last_progress) + self.timeout
            if monotonic() >= min(stalls, deadline):
                self.fail("did not take what was inserted in time")
                return False
            wait(last, min(stalls, deadline) - monotonic())
        has_dropped, self._has_dropped = self._has_dropped, False
        return not has_dropped

    def _write_or_drop(self, write: Callable[[], bool]) -> None:
        if self._is_resting() or not self._guarded(write):
            self.drop()

    def drop(self) -> None:
        self.counts["store_dropped"] += 1
        self._has_dropped = True

    def _guarded(self, work: Callable[[], _Result]) -> _Result | None:
        try:
            return work()
        except BaseException as error:  # Ctrl-C never comes to these threads.
            self.fail(f"has failed ({str(error).rstrip('.') or type(error).__name__})")
            return None

    def fail(self, what: str) -> None:
        self.counts["store_errors"] += 1
        if self._unwarned.acquire(blocking=False):
            with suppress(Warning):  # A filter that raises it must not fail a lookup.
                warnings.warn(
                    f"{self._store!r} {what}. Prefixes that it cannot give are computed again. "
                    "Its further failures give no warning.",
                    StoreWarning,
                    stacklevel=1,
                )

    def _rest(self, seconds_lost: float) -> None:
        if seconds_lost >= min(PATIENCE, self.timeout):
            ends = monotonic() + min(REST * seconds_lost, LONGEST_REST)
            self._rest_ends = max(self._rest_ends, ends)

    def _is_resting(self) -> bool:
        return monotonic() < self._rest_ends
