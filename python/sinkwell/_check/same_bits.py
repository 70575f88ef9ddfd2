"""The ways in which a token can arrive. Each raises MismatchError if that changes its bits."""

import itertools
from collections.abc import Callable

import numpy as np

from .._core import Tree
from .cases import TAIL
from .reference import visible
from .tokens import INFINITE, NAN, WRONG
from .trial import Trial

CHUNKS = (1, 7, 64, 2, 129, 333)
# The tokens that a step of drafts keeps. It does not divide half the tail, so a step straddles the
# segment's end.
ACCEPTED = 7
TURNS = 6


def chunking(trial: Trial) -> None:
    sequence = trial.cache.new_sequence()
    cuts = itertools.accumulate(itertools.cycle(CHUNKS), initial=0)
    before_tail = itertools.takewhile(lambda cut: cut < trial.start, cuts)
    for first, end in itertools.pairwise([*before_tail, trial.start]):
        trial.feed({sequence: range(first, end)})
    for position in range(trial.start, trial.end):
        trial.feed({sequence: [position]})


def batch(trial: Trial, other: int = WRONG) -> None:
    """Decoding beside a prefill, a verification and another text, in changing order."""
    # Each sequence's first position, and the tokens that it brings to a step.
    paces = ((trial.start + TAIL // 2 - TURNS // 2, 1), (trial.start, TAIL // TURNS), (0, 11))
    texts = {trial.holding(first): (first, count) for first, count in paces}
    stranger = trial.cache.new_sequence()
    for turn in range(TURNS):
        parts = [
            (sequence, [*range(first + turn * count, first + (turn + 1) * count)])
            for sequence, (first, count) in texts.items()
        ]
        parts.insert(turn % 4, (stranger, [other] * 5))
        trial.feed(dict(parts))


def _runs(trial: Trial) -> list[range]:
    tail = range(trial.start, trial.end)
    return [tail[first : first + ACCEPTED] for first in range(0, TAIL, ACCEPTED)]


def drafts(trial: Trial, other: int = WRONG) -> None:
    sequence = trial.holding(trial.start)
    for kept in _runs(trial):
        trial.feed({sequence: [*kept, *[other] * 9]}, accept=len(kept))


def trees(trial: Trial, other: int = WRONG) -> None:
    """Before each node of the accepted path come a wrong sibling and that one's child."""
    sequence = trial.holding(trial.start)
    for kept in _runs(trial):
        rows: list[int] = []
        parents: list[int] = []
        path = [-1]
        for position in kept:
            parents += [path[-1], len(rows), path[-1]]
            rows += [other, other, position]
            path.append(len(rows) - 1)
        trial.feed({sequence: rows}, tree=Tree(parents), accept=path[1:])


def rewind(trial: Trial, other: int = WRONG) -> None:
    sequence = trial.holding(trial.start)
    for kept in _runs(trial):
        trial.feed({sequence: [other] * (TAIL - ACCEPTED)})
        sequence.rewind(TAIL - ACCEPTED)
        trial.feed({sequence: kept})


def fork(trial: Trial) -> None:
    """A fork and its parent go on differently. They take turns at being the one with the text."""
    sequence = trial.holding(trial.start)
    for turn, kept in enumerate(_runs(trial)):
        pair = (sequence, sequence.fork())
        sequence, astray = pair if turn % 2 else pair[::-1]
        trial.feed({sequence: kept[:1]})
        trial.feed({astray: [WRONG] * 3})
        trial.feed({sequence: kept[1:], astray: [WRONG]})


def save_and_load(trial: Trial) -> None:
    """Into a new cache, before the segment's end and after it."""
    sequence = trial.holding(trial.start)
    for first, end in itertools.pairwise((trial.start, trial.end - TAIL // 4, trial.end)):
        trial.cache = trial.new_cache()
        sequence = trial.cache.load(sequence.to_bytes())
        trial.feed({sequence: range(first, end)})


def unseen_nan(trial: Trial) -> None:
    """In another sequence, in later and rejected tokens, in stale slots, and behind the window."""
    batch(trial, NAN)
    drafts(trial, NAN)
    trees(trial, INFINITE)
    rewind(trial, NAN)
    unseen = np.setdiff1d(np.arange(trial.start), visible(trial.case.layer, trial.start))
    if len(unseen):
        latest = int(unseen[-1])
        rows = [NAN, *range(latest + 1, trial.end)]
        trial.feed({trial.holding(latest): rows}, since=trial.start)


SAME_BITS: dict[str, Callable[[Trial], None]] = {
    "chunks": chunking,
    "batch": batch,
    "drafts": drafts,
    "trees": trees,
    "rewind": rewind,
    "fork": fork,
    "saved": save_and_load,
    "NaN": unseen_nan,
}
