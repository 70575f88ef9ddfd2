"""Tokenises a text of any length."""

from array import array
from typing import Any

import torch

# A tokenizer needs hundreds of bytes for each character that it is given at once.
PIECE = 1 << 16
# Characters on either side of a cut that are enough to tell how it would be tokenised.
MARGIN = 1 << 10
CUTS_TO_TRY = 64


def tokenise(
    tokenizer: Any,
    text: str,
    limit: int | None = None,
    *,
    start_token: bool = True,
    **options: bool,
) -> torch.Tensor:
    """The first `limit` ids of `text`, after the start token if the tokenizer adds one.

    `options` are the tokenizer's.
    """

    def encode(start: int, end: int) -> list[int]:
        piece = text[max(0, start) : end]
        return list(tokenizer(piece, add_special_tokens=False, **options).input_ids)

    def is_between_tokens(cut: int) -> bool:
        before = encode(cut - MARGIN, cut)
        return encode(cut - MARGIN, cut + MARGIN)[: len(before)] == before

    def next_cut(start: int) -> int:
        for near in range(start + PIECE, len(text), PIECE):
            for cut in filter(is_between_tokens, range(near, near + CUTS_TO_TRY)):
                return cut
        return len(text)

    first = tokenizer("").input_ids[:1] if start_token else []
    ids = array("q", [i for i in first if i == tokenizer.bos_token_id])
    start = 0
    while start < len(text) and (limit is None or len(ids) < limit):
        # With the text before it, so that the piece is not taken for the start of a text.
        end = next_cut(start)
        ids.extend(encode(start - MARGIN, end)[len(encode(start - MARGIN, start)) :])
        start = end
    return torch.frombuffer(ids, dtype=torch.int64)[:limit] if ids else torch.zeros(0).long()
