"""Takes a batch back to the beginning that it has in common with a text."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._errors import ArgumentError
from .._model.placement import execution_device
from .._model.rope import RopeBorder
from .batch import Batch
from .history import History, is_embedding, marks_of
from .rows import Row, can_go_back

ADVICE = "Call reset() to read the text afresh, or make the cache with a larger rewind."


@dataclass
class Text:
    """A whole text. Both tensors are [rows, columns]."""

    marks: torch.Tensor
    is_token: torch.Tensor
    # How many last columns have to be read for their logits, and so are never kept.
    wanted: int = 1

    def has_same_rope(self, batch: Batch, border: RopeBorder | None) -> bool:
        cached = max((row.sequence.length for row in batch.rows), default=0)
        return not border or border.agrees(cached, max(self.is_token.sum(1).tolist(), default=0))

    def shared_columns(self, own: int, cached: Row, embed: Any = None) -> int | None:
        """With the model's embedding, ids may stand in for embeddings that the row has read."""
        marks, is_token = self.marks[own], self.is_token[own]
        if embed is not None:
            tokens = _with_stand_ins(marks[is_token], cached.history, embed)
            marks = marks.masked_scatter(is_token, tokens)
        kept = slice(max(len(marks) - self.wanted, 0))
        return cached.shared_columns(marks[kept], is_token[kept])

    def repeats(self) -> int:
        """How many equal rows follow each other, as they do for beams."""
        differs = (self.marks.diff(dim=0) != 0) | self.is_token.diff(dim=0)
        return math.gcd(len(self.marks), *(differs.any(1).nonzero()[:, 0] + 1).tolist())


def align(batch: Batch, text: Text) -> None:
    """Row by row. Changes nothing if the batch cannot go back that far."""
    shared = [text.shared_columns(index, row) for index, row in enumerate(batch.rows)]
    if None in shared:
        raise ArgumentError(f"align: the text departs from the cached one long ago. {ADVICE}")
    columns = min((each or 0 for each in shared), default=0)
    if columns == 0:
        batch.clear()
        return
    try:
        batch.truncate(columns)
    except ArgumentError:
        if not all(can_go_back(row.state) for row in batch.rows):
            raise
        raise ArgumentError(
            f"align: the text continues only the first {columns:,} of the {batch.columns:,} "
            f"cached tokens, and the keys that it needs there have left the window. {ADVICE}"
        ) from None


def keep_what_serves(batch: Batch, text: Text, embed: Any) -> None:
    """For a text of any number of rows. Empties the batch if it cannot go back far enough.

    Equal rows of the text get one row between them, and fork once they have been read.
    """
    repeats, held = text.repeats(), len(batch.rows)
    count = len(text.marks) // repeats
    # Each compares itself with the rows at its own place: its earlier self, or that one's beams.
    best = [
        max(
            (text.shared_columns(own * repeats, batch.rows[cached], embed) or 0, cached)
            for cached in range(own * held // count, math.ceil((own + 1) * held / count))
        )
        for own in range(count)
    ]
    columns, chosen = min(best)[0], [cached for _, cached in best]
    if columns == 0:
        batch.clear()
        return
    if chosen != list(range(held)):
        batch.rows = batch.select(chosen).rows
    try:
        batch.truncate(columns)
    except ArgumentError:
        batch.clear()


def _with_stand_ins(marks: torch.Tensor, history: History, embed: Any) -> torch.Tensor:
    """The marks of one row's tokens, with the cached ones where its ids stand for those.

    Ids in columns that the cache has read as embeddings may only hold the place of a soft prompt,
    or they may begin another text.
    """
    held = torch.from_numpy(np.array(history.recent[: len(marks)]))
    embedded, own = is_embedding(held), marks[: len(held)]
    if history.digested or not embedded.any() or is_embedding(marks).any():
        return marks
    ids = own[embedded]
    is_filler = len(ids) > 1 and bool((ids == ids[0]).all())
    if is_filler or _are_embedded_as(ids, held[embedded], embed):
        return torch.cat([torch.where(embedded, held, own), marks[len(held) :]])
    if len(marks) > len(history.recent) and torch.equal(own[~embedded], held[~embedded]):
        raise ArgumentError(
            f"generate: the cache has read {len(ids)} columns as embeddings, and cannot tell "
            "whether input_ids continues them. If it does, fill their places with one repeated id, "
            "such as the pad token. If it is another text, call reset()."
        )
    return marks


def _are_embedded_as(ids: torch.Tensor, marks: torch.Tensor, embed: Any) -> bool:
    known = ids.clamp(0, len(embed.weight) - 1).to(execution_device(embed) or embed.weight.device)
    return torch.equal(marks_of({"inputs_embeds": embed(known[None])})[0], marks)
