"""Hooks on the model's rotary embedding, which act only inside a chunk."""

from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ._attention import open_chunk


def hook_rotary(decoder: Any) -> list[RemovableHandle]:
    rotary = getattr(decoder, "rotary_emb", None)
    if rotary is None:
        return []
    return [
        rotary.register_forward_pre_hook(_add_last_position, with_kwargs=True),
        rotary.register_forward_hook(_finish_angles),
    ]


def _add_last_position(module: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Some RoPEs pick their frequencies by the largest position, which must not be the chunk's."""
    chunk = open_chunk.get()
    if chunk is None:
        return None
    positions = kwargs["position_ids"] if "position_ids" in kwargs else args[1]
    extended = torch.nn.functional.pad(positions, (0, 1), value=chunk.last_position)
    return args[:1], {**kwargs, "position_ids": extended}


def _finish_angles(module: object, args: object, angles: Any) -> Any:
    """Drops the added position, and gives the identity if sinkwell does the rotating."""
    chunk = open_chunk.get()
    if chunk is None:
        return None
    cos, sin = (part[:, :-1] for part in angles)
    return (torch.ones_like(cos), torch.zeros_like(sin)) if chunk.rotates else (cos, sin)
