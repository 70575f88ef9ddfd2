"""Reads the ids that `generate` is given for columns that the cache has read as embeddings.

They may only hold the place of a soft prompt, or they may begin another text.
"""

from typing import Any

import numpy as np
import torch

from .._errors import ArgumentError
from ._history import History, is_embedding, marks_of


def with_stand_ins(marks: torch.Tensor, history: History, embed: Any) -> torch.Tensor:
    """The marks of one row's tokens, with the cached ones where its ids stand for those."""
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
    known = ids.clamp(0, len(embed.weight) - 1)
    return torch.equal(marks_of({"inputs_embeds": embed(known[None])})[0], marks)
