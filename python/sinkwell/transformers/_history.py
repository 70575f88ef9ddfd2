"""Remembers which tokens a sequence holds, in bounded memory."""

import hashlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

# The mark of a token that came as an embedding. No text matches it.
UNKNOWN = -1
# Old marks go into the digest this many at a time, and as many again are always kept.
BLOCK = 1 << 14


def marks_of(per_token: dict[str, torch.Tensor]) -> torch.Tensor:
    """[rows, columns] of int64: a number for each token of a decoder's input."""
    if "input_ids" not in per_token:
        return torch.full(per_token["inputs_embeds"].shape[:2], UNKNOWN)
    ids, types = per_token["input_ids"].long(), per_token.get("token_type_ids")
    return ids if types is None else ids + ((types.long() + 1) << 32)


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

    def extend(self, marks: Iterable[int], rewindable: int) -> None:
        self.recent.extend(marks)
        while len(self.recent) - rewindable >= 2 * BLOCK:
            self.digest = _chained(self.digest, self.recent[:BLOCK])
            self.digested += BLOCK
            del self.recent[:BLOCK]

    def truncate(self, length: int) -> None:
        del self.recent[length - self.digested :]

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
