"""Remembers which tokens a sequence holds, in bounded memory."""

import hashlib
import operator
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from ..._interrupts import Change, at_once
from .._model.transfers import Download, on_host

# Old marks go into the digest this many at a time, and as many again are always kept.
BLOCK = 1 << 14

# The marks of a step's input, by row and column. Those of a GPU's tokens come after the step.
Marks: TypeAlias = Download[list[list[int]]]


def marks_of(per_token: dict[str, torch.Tensor]) -> torch.Tensor:
    """[rows, columns] of int64 on the host: a number for each token of a decoder's input."""
    per_token = {name: on_host(tensor) for name, tensor in per_token.items()}
    given = per_token.get("input_ids")
    ids = _marks_of_embeddings(per_token["inputs_embeds"]) if given is None else given.long()
    types = per_token.get("token_type_ids")
    return ids if types is None else ids + ((types.long() + 1) << 32)


def send_for_marks(per_token: dict[str, torch.Tensor]) -> Marks:
    return Download(per_token, lambda tensors: marks_of(tensors).tolist())


def is_embedding(marks: torch.Tensor) -> torch.Tensor:
    """Files of release 0.1.0 have -1 for each."""
    return (marks >= 2**62) | (marks == -1)


def _marks_of_embeddings(embeddings: torch.Tensor) -> torch.Tensor:
    """Hashes, from 2**62 up, where no id lies."""
    vectors = embeddings.detach().flatten(0, 1).contiguous().view(torch.uint8).numpy()
    hashes = b"".join(hashlib.sha256(vector).digest()[:8] for vector in vectors)
    marks = (np.frombuffer(hashes, "<u8") >> 3).astype(np.int64) + 2**62
    return torch.from_numpy(marks).view(embeddings.shape[:2])


def _chained(digest: bytes, marks: Iterable[int]) -> bytes:
    return hashlib.sha256(digest + np.asarray(marks, "<i8").tobytes()).digest()


class _Gap(NamedTuple):
    """The tokens from position `start` on, whose marks are these columns of a row of `marks`."""

    start: int
    marks: Marks
    row: int
    columns: list[int]

    def known(self) -> "array[int]":
        return array("q", map(self.marks.result()[self.row].__getitem__, self.columns))


@dataclass
class History:
    """The marks of the latest tokens, and a digest of the `digested` ones before them."""

    # With zeros in the gaps.
    _recent: "array[int]" = field(default_factory=lambda: array("q"))
    digested: int = 0
    digest: bytes = b""
    _gaps: tuple[_Gap, ...] = ()

    @property
    def recent(self) -> "array[int]":
        """Waits for those that are still on their way from a GPU."""
        self._fill_gaps(self.digested + len(self._recent))
        return self._recent

    def copy(self) -> "History":
        gaps = self._gaps  # first, since a gap that is filled twice comes to no harm
        return History(self._recent[:], self.digested, self.digest, gaps)

    def extension(self, marks: Marks, row: int, columns: list[int]) -> list[Change]:
        gap = _Gap(self.digested + len(self._recent), marks, row, columns)
        if marks.is_ready:
            return [partial(self._recent.extend, gap.known())]
        return [
            partial(self._recent.extend, [0] * len(columns)),
            partial(setattr, self, "_gaps", (*self._gaps, gap)),
        ]

    def truncation(self, tokens: int) -> list[Change]:
        kept = (gap for gap in self._gaps if gap.start < tokens)
        gaps = tuple(gap._replace(columns=gap.columns[: tokens - gap.start]) for gap in kept)
        return [
            partial(operator.delitem, self._recent, slice(tokens - self.digested, None)),
            partial(setattr, self, "_gaps", gaps),
        ]

    def compact(self, rewindable: int) -> None:
        self._fill_gaps(0)
        while len(self._recent) - rewindable >= 2 * BLOCK:
            self._fill_gaps(self.digested + BLOCK)
            digest = _chained(self.digest, self._recent[:BLOCK])
            at_once(
                [
                    partial(vars(self).update, digest=digest, digested=self.digested + BLOCK),
                    partial(operator.delitem, self._recent, slice(BLOCK)),
                ]
            )

    def _fill_gaps(self, needed: int) -> None:
        """Those whose marks have come, and in any case those among the first `needed` tokens."""
        while (gaps := self._gaps) and (gaps[0].start < needed or gaps[0].marks.is_ready):
            start, known = gaps[0].start - self.digested, gaps[0].known()
            self._recent[start : start + len(known)] = known
            self._gaps = gaps[1:]

    def shared_with(self, marks: torch.Tensor) -> int | None:
        """How many first tokens `marks` has too, or None if it departs among the digested ones."""
        text, digest, recent = marks.numpy(), b"", self.recent
        for start in range(0, self.digested, BLOCK):
            digest = _chained(digest, text[start : start + BLOCK])
        if digest != self.digest:
            return None
        text = text[self.digested :][: len(recent)]
        departures = np.flatnonzero(text != np.array(recent[: len(text)]))
        return self.digested + int(departures[0] if len(departures) else len(text))
