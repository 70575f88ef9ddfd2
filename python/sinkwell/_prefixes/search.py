"""Finds the longest prefix of a text that one store can supply."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, takewhile

from .._core import Text, Transfers
from .entries import BLOCK, MILE, Keys, Run, block_of
from .tier import Tier


@dataclass(frozen=True)
class Prefix:
    length: int
    # If so, no checkpoint was stored at this length, and it is made of whole pages of longer ones.
    is_cut: bool
    # What it would add to the cache's bytes in use.
    bytes: int


class Search:
    """It looks beyond the `known` tokens. If nothing is there, it asks the store once."""

    def __init__(
        self,
        tier: Tier,
        transfers: Transfers,
        text: Text,
        keys: Keys,
        *,
        known: int,
        stateful: bool,
    ) -> None:
        self.tier, self.transfers, self.text, self.keys = tier, transfers, text, keys
        self.is_stateful = stateful
        self._known = known
        # A checkpoint of the whole text serves all but its last token, unless it has a state.
        self._longest = len(text) - stateful
        self._present: dict[str, bool] = {}

    def best(self) -> Prefix | None:
        for length, is_cut in self._candidates():
            missing, size, fits = self.transfers.plan(self.text, length, length - 1, is_cut)
            if fits and all(self._has([self.keys.pages(run) for run in missing])):
                return Prefix(length, is_cut, size)
        return None

    def rule_out(self, keys: list[str]) -> None:
        self._present.update(dict.fromkeys(keys, False))

    def _has(self, keys: list[str]) -> list[bool]:
        unknown = [key for key in keys if key not in self._present]
        self._present.update(zip(unknown, self.tier.has(unknown), strict=True))
        return [self._present[key] for key in keys]

    def _candidates(self) -> Iterator[tuple[int, bool]]:
        """The longest first."""
        # Far enough on that texts which share only the known tokens have not passed it.
        near = min((self._known + 2 * BLOCK) // MILE * MILE + MILE, self._longest)
        further = [self.keys.milestone(near)] if near < self._longest else []
        pages = [] if self.is_stateful else self._pages(0, self._known + BLOCK)[:1]
        next_page = [*map(self.keys.pages, pages)]
        self._has([*map(self.keys.sign, self._blocks(near)), *further, *next_page])

        blocks = self._blocks(self._longest if any(self._has(further)) else near)
        signs = self._has([*map(self.keys.sign, blocks)])
        cut = self._end_of_pages() if any(self._has(next_page)) else 0
        for length in self._checkpoints(compress(blocks, signs)):
            if cut > length:
                yield cut, True
                cut = 0
            yield length, False
        if cut > self._known:
            yield cut, True

    def _blocks(self, end: int) -> range:
        """Those of the unknown tokens before `end`, the last first."""
        return range(block_of(end), block_of(self._known + 1) - 1, -1)

    def _checkpoints(self, blocks: Iterator[int]) -> Iterator[int]:
        for block in blocks:
            first = block * BLOCK
            lengths = range(min(first + BLOCK, self._longest), max(first, self._known), -1)
            yield from compress(lengths, self._has([*map(self.keys.checkpoint, lengths)]))

    def _end_of_pages(self) -> int:
        """How far the store has one whole page after another, for every layer."""
        groups = [self._pages(group, self._longest) for group in range(self.transfers.groups)]
        self._has([self.keys.pages(page) for pages in groups for page in pages])
        runs = (
            takewhile(lambda page: self._present[self.keys.pages(page)], each) for each in groups
        )
        return min(max((end for *_, end in run), default=0) for run in runs)

    def _pages(self, group: int, end: int) -> list[Run]:
        """The whole pages from that of the first unknown token on, up to `end`."""
        pages: list[Run] = []
        position, end = self._known, min(end, self._longest)
        while group < self.transfers.groups:
            page = self.transfers.page_at(group, position)
            if (position := page[2]) > end:
                break
            pages.append(page)
        return pages
