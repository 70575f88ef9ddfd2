"""Remembers which tokens a sequence holds, in bounded memory."""

import hashlib
import operator
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from ..._interrupts import at_once

# Old marks go into the digest this many at a time, and as many again are always kept.
BLOCK = 1 << 14


def marks_of(per_token: dict[str, torch.Tensor]) -> torch.Tensor:
    """[rows, columns] of int64: a number for each token of a decoder's input."""
    given = per_token.get("input_ids")
    ids = _marks_of_embeddings(per_token["inputs_embeds"]) if given is None else given.long()
    types = per_token.get("token_type_ids")
    return ids if types is None else ids + ((types.long() + 1) << 32)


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


@dataclass
class History:
    """The marks of the latest tokens, and a digest of the `digested` ones before them."""

    recent: "array[int]" = field(default_factory=lambda: array("q"))
    digested: int = 0
    digest: bytes = b""

    def copy(self) -> "History":
        return replace(self, recent=self.recent[:])

    def compact(self, rewindable: int) -> None:
        while len(self.recent) - rewindable >= 2 * BLOCK:
            digest = _chained(self.digest, self.recent[:BLOCK])
            at_once(
                [
                    partial(vars(self).update, digest=digest, digested=self.digested + BLOCK),
                    partial(operator.delitem, self.recent, slice(BLOCK)),
                ]
            )

    def shared_with(self, marks: torch.Tensor) -> int | None:
        """How many first tokens `marks` has too, or None if it departs among the digested ones."""
        text, digest = marks.numpy(), b""
        for start in range(0, self.digested, BLOCK):
            digest = _chained(digest, text[start : start + BLOCK])
        if digest != self.digest:
            return None
        text = text[self.digested :][: len(self.recent)]
        departures = np.flatnonzero(text != np.array(self.recent[: len(text)]))
        return self.digested + int(departures[0] if len(departures) else len(text))
