"""Gives a store what it lacks of some checkpoints."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from .._core import Copied, Transfer, Transfers
from .entries import MILE, Keys, Run, block_of, pages_entry, plain_entry
from .pacing import Pace
from .tier import Tier

# Makes an entry from its key. None if its checkpoint has given way.
Maker: TypeAlias = Callable[[str], bytes | None]


def write(tier: Tier, transfers: Transfers, checkpoints: list[Transfer], keys: Keys) -> bool:
    """Whether the store then has them all."""
    wanted: dict[str, tuple[int, Maker]] = {}
    for transfer in checkpoints:
        for place, run in enumerate(transfer.runs()):
            make = partial(_pages, tier, transfers, transfer, place, run)
            wanted[keys.pages(run)] = run[2], make
        length = transfer.length
        wanted[keys.checkpoint(length)] = length, partial(_checkpoint, transfer)
        wanted.setdefault(keys.sign(block_of(length)), (length, plain_entry))
    for length in range(MILE, checkpoints[-1].length, MILE):
        wanted[keys.milestone(length)] = length, plain_entry
    # A text's head is of use without its tail, so it is written first, and counts as used last.
    order = sorted(wanted, key=lambda key: wanted[key][0])[::-1]
    missing = [key for key, is_there in zip(order, tier.touch(order), strict=True) if not is_there]
    pace = Pace(longest_pause=tier.timeout / 4)
    for key in reversed(missing):
        pace.keep()
        if (entry := wanted[key][1](key)) is not None:
            tier.write(key, entry)
    return not missing or all(tier.touch(order))


def _checkpoint(transfer: Transfer, key: str) -> bytes | None:
    state = transfer.state()
    return None if state is None else plain_entry(key, state)


def _pages(
    tier: Tier, transfers: Transfers, transfer: Transfer, place: int, run: Run, key: str
) -> bytes | None:
    """In a full cache, steps append to a checkpoint's last page in place until it is full."""
    deadline = time.monotonic() + tier.timeout
    while (entry := pages_entry(key, transfers, transfer, place, run)) is Copied.being_written:
        if time.monotonic() > deadline:
            break
        time.sleep(0.01)
    return entry if isinstance(entry, bytes) else None
