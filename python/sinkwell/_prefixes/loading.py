"""Brings a stored prefix into the index."""

from collections import deque
from concurrent.futures import wait
from functools import partial

from .._core import Copied, Transfer, info
from .._errors import CapacityError, StateError
from .entries import Run
from .search import Prefix, Search
from .workers import Workers

# Each reads, checks and unpacks entries of its own.
MOST_THREADS = 4
# A prefix that turns out to have holes gives way to a shorter one, so many times.
ATTEMPTS = 3


def load_longest(search: Search) -> int:
    """Returns the length that it has loaded, or 0."""
    try:
        for _ in range(ATTEMPTS):
            if (prefix := search.best()) is None:
                break
            if search.tier.loader.submit(partial(_load, search, prefix)).result():
                return prefix.length
    except (CapacityError, StateError):
        pass  # A step has taken the room, or the index is gone. Neither is the store's fault.
    return 0


def _load(search: Search, prefix: Prefix) -> bool:
    state: bytes | memoryview | None = b""
    if search.is_stateful:
        state = search.tier.read(key := search.keys.checkpoint(prefix.length))
    if state is None:
        search.rule_out([key])
        return False
    transfer = search.transfers.to_checkpoint(search.text, prefix.length, prefix.is_cut, state)
    runs = deque(enumerate(transfer.runs()))
    lost: list[str] = []
    fill = partial(_fill, search, transfer, runs, lost)
    threads = max(1, min(MOST_THREADS, info()["threads"], len(runs)))
    helpers = Workers(threads - 1)
    others = [helpers.submit(fill) for _ in range(threads - 1)]
    try:
        fill()
    finally:
        wait(others)
    for other in others:
        other.result()
    search.rule_out(lost)
    if not lost and not transfer.publish():
        raise CapacityError("the prefix has given way while it was being loaded.")
    return not lost


def _fill(
    search: Search, transfer: Transfer, runs: deque[tuple[int, Run]], lost: list[str]
) -> None:
    """It goes on after a damaged entry, so that the next insert knows all that it must replace."""
    try:
        while True:
            try:
                place, run = runs.popleft()
            except IndexError:
                return
            key = search.keys.pages(run)
            if (rows := search.tier.read(key, search.transfers.bytes_of(run))) is None:
                lost.append(key)
            elif transfer.copy_in(place, rows) != Copied.done:
                return
    finally:
        runs.clear()  # which stops the other threads after a failure
