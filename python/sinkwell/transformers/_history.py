"""Remembers which tokens a sequence holds, in bounded memory."""

import hashlib
from array import array
from collections.abc import Iterable
from itertools import takewhile

import torch

# The mark of a token that came as an embedding. No text matches it.
UNKNOWN = -1


def marks_of(per_token: dict[str, torch.Tensor]) -> torch.Tensor:
    """[rows, columns] of int64: a number for each token of a decoder's input."""
    if "input_ids" not in per_token:
        return torch.full(per_token["inputs_embeds"].shape[:2], UNKNOWN)
    ids, types = per_token["input_ids"].long(), per_token.get("token_type_ids")
    return ids if types is None else ids + ((types.long() + 1) << 32)


class History:
    """The marks of the tokens that can still be rewound, and a digest of those before them."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._digested = 0
        self._recent = array("q")

    def copy(self) -> "History":
        twin = History()
        twin._digest, twin._digested = self._digest.copy(), self._digested
        twin._recent = self._recent[:]
        return twin

    def extend(self, marks: Iterable[int], rewindable: int) -> None:
        self._recent.extend(marks)
        settled = len(self._recent) - rewindable
        self._digest.update(self._recent[:settled])
        self._digested += settled
        del self._recent[:settled]

    def truncate(self, length: int) -> None:
        del self._recent[length - self._digested :]

    def shared_with(self, marks: torch.Tensor) -> int:
        """How many first tokens `marks` has too, or 0 if it departs too early to rewind to."""
        settled = marks[: self._digested].numpy().tobytes()
        if hashlib.sha256(settled).digest() != self._digest.digest():
            return 0
        recent = marks[self._digested :][: len(self._recent)].tolist()
        pairs = zip(recent, self._recent, strict=False)
        return self._digested + len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
