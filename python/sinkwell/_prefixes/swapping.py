"""Moves a live sequence to the host's memory, and back."""

import weakref
from dataclasses import dataclass

from .._core import Checkpoints, Sequence, Text, Transfers
from .._errors import ArgumentError, shown
from .entries import CHECKSUM, FRONT, Keys, Run, pages_entry


@dataclass(eq=False)
class _Entry:
    bytes: bytes


class Swapped:
    """A sequence in the host's memory, from `PrefixIndex.swap_out`. Drop it to free that."""

    _swapper: "Swapper"
    _text: Text
    _oldest_query: int
    _entries: dict[Run, _Entry]

    @property
    def length(self) -> int:
        return len(self._text)

    @property
    def bytes_needed(self) -> int:
        """What `swap_in` would now add to the cache's `bytes_in_use`."""
        return self._swapper.transfers.plan(self._text, self.length, self._oldest_query, False)[1]

    def __repr__(self) -> str:
        return f"Swapped(length={self.length})"


class Swapper:
    """Sequences that begin alike share their pages in the host's memory too."""

    def __init__(self, memory: Checkpoints, *, stateful: bool) -> None:
        self.transfers = Transfers(memory)
        self._is_stateful = stateful
        self._entries: weakref.WeakValueDictionary[str, _Entry] = weakref.WeakValueDictionary()

    def swap_out(self, memory: Checkpoints, sequence: Sequence, text: Text) -> Swapped:
        transfer = self.transfers.from_sequence(sequence, text)
        text = text.resized(transfer.length)
        swapped, keys = Swapped(), Keys(b"", text)
        swapped._swapper, swapped._text = self, text
        swapped._oldest_query, swapped._entries = transfer.oldest_query, {}
        for place, run in enumerate(transfer.runs()):
            key = keys.pages(run)
            if (entry := self._entries.get(key)) is None:
                copied = pages_entry(key, self.transfers, transfer, place, run)
                assert isinstance(copied, bytes), "nothing writes to the pages of a fork"
                entry = self._entries[key] = _Entry(copied)
            swapped._entries[run] = entry
        if not self._is_stateful:
            memory.insert(sequence, text, None)  # Its pages stay for as long as there is room.
        sequence.free()
        return swapped

    def swap_in(self, swapped: Swapped) -> Sequence:
        if not isinstance(swapped, Swapped) or swapped._swapper is not self:
            raise ArgumentError(
                f"swap_in: swapped is {shown(swapped)}, but must come from this index's swap_out."
            )
        transfer = self.transfers.to_sequence(swapped._text, swapped._oldest_query)
        for place, run in enumerate(transfer.runs()):
            entry = memoryview(swapped._entries[run].bytes)
            transfer.copy_in(place, entry[FRONT.size : -CHECKSUM.size])
        return transfer.take_sequence()
