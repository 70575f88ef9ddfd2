"""The operators that act on a cache. A graph finds the cache by its handle, which is an input.

They all count as writing to the handle, so a compiler keeps them, and keeps them in order.
"""

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._errors import StateError
from .._calls.guest import BatchGuest
from .._chunks.traced import RunningStep, running
from .._context import open_chunk, streamed
from .._model.function import function_of
from .._model.transfers import CPU, moved
from .._operators import define
from .._takeover import uncompiled
from .._text.batch import Extras
from .._text.history import send_for_marks
from .arguments import UNPREPARED, unpacked

_numbers = itertools.count()
_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()


@dataclass
class _Decode(RunningStep):
    commit: Callable[[], None]


class Handle:
    def __init__(self, guest: BatchGuest) -> None:
        number = next(_numbers)
        _handles[number] = self
        # Whatever the mode is now, so that one graph takes the handle of any cache.
        with torch.inference_mode(False):
            self.tensor = torch.tensor([number], device=CPU)
        self.guest: Callable[[], Any] = weakref.ref(guest)
        self.decode: _Decode | None = None


def prepared(guest: BatchGuest, arguments: dict[str, Any]) -> dict[str, Any]:
    """Makes up for the head's `_prepare`, if that was put off because it was being traced."""
    if (kept := arguments.pop(UNPREPARED, None)) is None:
        return arguments
    changed = guest._prepare(guest._bound("forward").model, arguments | {"logits_to_keep": kept})
    if "logits_to_keep" not in arguments:
        del changed["logits_to_keep"]
    return changed


@uncompiled
def _begin(
    handle: Tensor,
    names: str,
    tensors: list[Tensor],
    numbers: list[int],
    rows: int,
    device: torch.device,
) -> tuple[Tensor, Tensor, Tensor]:
    """Checks an input of one column, and opens its step.

    Gives the step's ticket, the [rows, 1] positions, and where those are not padding.
    """
    own = _handles[int(handle)]
    guest = own.guest()
    batch = guest._batch
    batch.settle()
    arguments = prepared(guest, unpacked(names, tensors, numbers))
    binding = guest._ready_for(guest._binding.decoder)
    is_first = not batch.columns
    inputs, repeats = binding.admit(arguments, batch)
    positions, marks = inputs.positions.for_model, send_for_marks(inputs.marked)
    groups, commit_step = batch.begin(batch.compiled_steps, inputs.is_token, Extras())

    def commit() -> None:
        commit_step(marks)
        batch.compiled_steps.clear()
        if repeats > 1:
            batch.repeat(repeats)
        if is_first:
            batch.function = function_of(binding.decoder, glance=True)
        streamed.set(binding.runner.rotates)

    own.decode = decode = _Decode(None, None, commit)
    for group in groups:  # one at most, since the batch packs
        # A pool on several devices adds each layer's step.
        chunk = binding.runner.open_chunk(group.step, inputs.last_position)
        batch.pool.run(chunk, open_chunk.get, lambda seen: setattr(decode, "chunk", seen))
        if len(group.rows) < rows:
            stored = torch.tensor(group.rows, device=CPU) * repeats
            nearest = (inputs.is_token[:, 0].cumsum(0) - 1).clamp(min=0).repeat_interleave(repeats)
            decode.places = moved(stored, device), moved(nearest, device)
    return (
        decode.new_ticket(),
        moved(positions.repeat_interleave(repeats, 0), device),
        moved(inputs.is_token.repeat_interleave(repeats, 0), device),
    )


def _fake_begin(handle: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    rows, device = arguments[-2:]
    return (
        handle.new_empty(()),
        handle.new_empty((rows, 1), device=device),
        handle.new_empty((rows, 1), device=device, dtype=torch.bool),
    )


@uncompiled
def _commit(handle: Tensor, ticket: Tensor, after: Tensor) -> None:
    """`after` is the decoder's output, for which every layer must have attended."""
    decode: Any = running(ticket)
    _handles[int(handle)].decode = None
    decode.commit()


@uncompiled
def _read(
    handle: Tensor,
    names: str,
    tensors: list[Tensor],
    numbers: list[int],
    shape: list[int],
    dtype: torch.dtype,
    device: torch.device,
    autocast: torch.dtype | None,
) -> Tensor:
    """The last hidden states, from the uncompiled decoder."""
    guest = _handles[int(handle)].guest()
    binding = guest._binding
    arguments = unpacked(names, tensors, numbers) | {"return_dict": True}
    # A graph has its casts written out, and so runs with autocast off.
    with torch.autocast(device.type, autocast, enabled=autocast is not None):
        states: Tensor = guest._run(binding.decoder, binding.own_forward, arguments)[0]
    if list(states.shape) != list(shape):
        raise StateError(
            f"SinkwellCache: the decoder gave states of {list(states.shape)}, but its config says "
            f"{list(shape)}. Call reset(), and read the prompt with the uncompiled model."
        )
    return states.to(device, dtype).contiguous()


def _fake_read(handle: Tensor, *arguments: Any) -> Tensor:
    shape, dtype, device, _ = arguments[-4:]
    return handle.new_empty(shape, dtype=dtype, device=device)


begin = define("begin_step", _begin, _fake_begin, on_cache=True)
commit = define("commit_step", _commit, lambda *_: None, on_cache=True)
read = define("read_uncompiled", _read, _fake_read, on_cache=True)
