"""Hooks on the model's rotary embedding, which act inside a chunk.

A pickle of a model names its hooks by this module.
"""

from typing import Any

import torch

from ._context import seen_chunk
from ._model.rope import changing_rope_type, rotaries_of


def no_rotation(angles: Any) -> Any:
    """What leaves queries and keys as they are, in place of these: a cos and a sin, or phases."""
    if isinstance(angles, torch.Tensor):
        return torch.ones_like(angles) if angles.is_complex() else angles
    return torch.ones_like(angles[0]), torch.zeros_like(angles[1]), *angles[2:]


def hook_rotary(model: Any) -> None:
    """Adds those hooks that are missing. They do nothing outside a chunk."""
    for rotary in rotaries_of(model):
        changes = changing_rope_type(rotary)
        if changes and _add_last_position not in rotary._forward_pre_hooks.values():
            rotary.register_forward_pre_hook(_add_last_position, with_kwargs=True)
        after = _drop_last_position if changes else _leave_rotation_to_sinkwell
        if after not in rotary._forward_hooks.values():
            rotary.register_forward_hook(after)


def unhook_rotary(model: Any) -> None:
    for rotary in rotaries_of(model):
        remove_hooks(rotary, _add_last_position, _drop_last_position, _leave_rotation_to_sinkwell)


def remove_hooks(module: torch.nn.Module, *hooks: object) -> None:
    """By what they are and not by a handle, which an interrupt or a copy of the model may lose."""
    for table in (module._forward_pre_hooks, module._forward_hooks):
        for key in [key for key, hook in table.items() if hook in hooks]:
            del table[key]
            module._forward_pre_hooks_with_kwargs.pop(key, None)


def _add_last_position(module: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Such a RoPE picks its frequencies by the largest position, which must not be the chunk's."""
    chunk = seen_chunk()
    if chunk is None:
        return None

    def extended(positions: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(positions, (0, 1), value=chunk.last_position)

    if "position_ids" in kwargs:
        return args, {**kwargs, "position_ids": extended(kwargs["position_ids"])}
    return (args[0], extended(args[1]), *args[2:]), kwargs


def _drop_last_position(module: object, args: object, angles: Any) -> Any:
    if seen_chunk() is None:
        return None
    if isinstance(angles, torch.Tensor):  # complex
        return angles[..., :-1, :]
    return tuple(part[..., :-1, :] for part in angles)


def _leave_rotation_to_sinkwell(module: object, args: object, angles: Any) -> Any:
    chunk = seen_chunk()
    return no_rotation(angles) if chunk is not None and chunk.rotates else None
