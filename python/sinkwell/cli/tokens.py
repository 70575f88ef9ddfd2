"""Tokenises a text of any length."""

from array import array
from typing import Any

import torch

# A tokenizer needs hundreds of bytes for each character that it is given at once.
PIECE = 1 << 16
# Characters on either side of a piece, so that its edges are cut as they are in the whole text.
MARGIN = 1 << 10


def tokenise(tokenizer: Any, text: str, limit: int | None = None) -> torch.Tensor:
    """The first `limit` ids of `text`, after the start token if the tokenizer adds one."""
    ids = array("q", [i for i in tokenizer("").input_ids[:1] if i == tokenizer.bos_token_id])
    for start in range(0, len(text), PIECE):
        left = max(0, start - MARGIN)
        piece = tokenizer(
            text[left : start + PIECE + MARGIN],
            add_special_tokens=False,
            return_offsets_mapping=True,
        )
        spans = zip(piece.input_ids, piece.offset_mapping, strict=True)
        # A token belongs to the piece in which it ends.
        ids.extend(i for i, (_, end) in spans if start <= max(left + end - 1, left) < start + PIECE)
        if limit is not None and len(ids) >= limit:
            break
    return torch.frombuffer(ids, dtype=torch.int64)[:limit] if ids else torch.zeros(0).long()
