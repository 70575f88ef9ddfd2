"""Runs a decoder over its input a chunk at a time, each chunk unpadded and in a step of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ..._interrupts import ending_with
from ..._layer import Layer
from .._context import NAME, ChunkCache, OpenChunk, with_attention
from .._model.parts import cache_argument, text_stack
from .._model.placement import Placement, placement_of
from .._model.profile import Profile
from .._model.transfers import moved
from .._text.batch import Batch, Extras, Group
from .._text.history import send_for_marks
from .cross import Crossing
from .inputs import Inputs
from .intake import intake_of
from .outputs import Output, mapped, with_router_logits
from .views import layer_views, put_states, take_states


class Runner:
    """Knows how one decoder is called with one list of layers. It holds no tokens."""

    def __init__(
        self,
        decoder: Any,
        profile: Profile,
        layers: list[Layer | None],
        placement: Placement | None = None,
    ) -> None:
        self.config = text_stack(decoder).config
        self.profile, self.layers = profile, layers
        self.cache_argument = cache_argument(decoder)
        self.rotates = any(layer and layer.rope for layer in layers)
        self.intake = intake_of(decoder, profile, rotates=self.rotates)
        self.placement = placement or placement_of(decoder, len(layers))
        self.recurrent = {index: self.placement.layers[index] for index in profile.recurrent}
        self._states_per_layer = getattr(self.config, "number_of_conv_states", 1)
        attending = {index: layer for index, layer in enumerate(layers) if layer}
        self._latents = frozenset(i for i, each in attending.items() if each.values_in_keys)
        self._owners = {i: each.shares for i, each in attending.items() if each.shares is not None}

    def run(
        self, forward: Callable[..., Any], inputs: Inputs, batch: Batch, repeats: int = 1
    ) -> Any:
        """The decoder's output, with zeros at padding, and with each row `repeats` times."""
        restore = partial(torch.set_grad_enabled, torch.is_grad_enabled())
        read = partial(ending_with, restore, partial(self._read, forward, inputs, batch))
        output = with_attention(self.config, NAME, read)
        if repeats > 1:
            output = mapped(output, lambda state: state.repeat_interleave(repeats, -3))
        return with_router_logits(output, lambda logits: logits.flatten(0, 1))

    def open_chunk(self, step: Any, last_position: int) -> OpenChunk:
        return OpenChunk(
            step,
            self.rotates,
            last_position,
            self._latents,
            self._owners,
            spells_out=self.profile.spells_out,
            changes_keys=self.profile.changes_keys,
        )

    def _read(self, forward: Callable[..., Any], inputs: Inputs, batch: Batch) -> Any:
        torch.set_grad_enabled(False)
        output, entry = Output(inputs), self.placement.entry
        per_token = inputs.per_token | {"position_ids": inputs.positions.for_model}

        def attend(columns: slice, is_token: torch.Tensor, groups: list[Group]) -> None:
            for group in groups:
                cells = is_token
                if len(groups) > 1:
                    cells = torch.zeros_like(is_token)
                    cells[group.rows] = is_token[group.rows]
                shape = (1 if batch.packs and not inputs.encoded else len(group.rows), -1)
                tokens = {
                    name: moved(_picked(tensor[:, columns], cells), entry).unflatten(0, shape)
                    for name, tensor in per_token.items()
                }
                chunk = self.open_chunk(group.step, inputs.last_position)
                chunk.without_spans = inputs.without_spans
                batch.pool.run(
                    chunk,
                    partial(self._forward, forward, inputs, group, tokens),
                    partial(output.place, columns.start, cells & inputs.is_token[:, columns]),
                )

        def feed(batch: Batch, columns: slice, is_token: torch.Tensor) -> None:
            marks = send_for_marks({name: each[:, columns] for name, each in inputs.marked.items()})
            extras = _extras(inputs, columns, is_token)
            batch.step(is_token, marks, partial(attend, columns, is_token), extras)

        def read(length: int) -> None:
            for columns in _chunks(inputs, length):
                feed(batch, columns, inputs.is_token[:, columns])

        batch.pool.feed(batch, inputs.is_token, read)
        if output.whole is None:
            # All was padding. One column, in sequences that are thrown away, shows the form.
            feed(Batch(batch.pool, batch.packs), slice(0, 1), ~inputs.is_token[:, :1])
        return output.whole

    def _forward(
        self, forward: Callable[..., Any], inputs: Inputs, group: Group, tokens: dict[str, Any]
    ) -> Any:
        length, shape = group.length, tokens["position_ids"].shape[:2]
        views = layer_views(len(self.layers), lambda: length)
        put_states(views, self.recurrent, self._states_per_layer, group.states)
        arguments = inputs.complete(tokens) | {self.cache_argument: ChunkCache(layers=views)}
        crossing = inputs.encoded and Crossing(inputs.encoded, group.rows)
        if crossing:
            arguments |= crossing.arguments(self.cache_argument, arguments[self.cache_argument])
        output = forward(**arguments, use_cache=True, return_dict=True)
        if crossing:
            crossing.finish()
        group.states = take_states(views, self.recurrent, len(group.rows))
        return with_router_logits(output, lambda logits: logits.view(*shape, -1))


def _chunks(inputs: Inputs, length: int) -> Iterator[slice]:
    """A span goes whole into the next chunk, or is a chunk by itself."""
    start = 0
    while start < inputs.is_token.shape[1]:
        end = start + length
        for span in inputs.spans:
            if span.start < end < span.stop:
                end = span.start if span.start > start else span.stop
        yield slice(start, end)
        start = end


def _extras(inputs: Inputs, columns: slice, is_token: torch.Tensor) -> Extras:
    extras, positions = Extras(), inputs.positions
    if inside := [span for span in inputs.spans if columns.start <= span.start < columns.stop]:
        firsts = [int(positions.in_text[0, span.start]) for span in inside]
        extras.spans = [[(at, at + len(span)) for at, span in zip(firsts, inside, strict=True)]]
    if positions.shifts is not None:
        rows = zip(positions.shifts[:, columns], is_token, strict=True)
        extras.shifts = [shifts[kept].tolist() for shifts, kept in rows]
    if inputs.encoded:
        extras.sources = inputs.encoded.sources
    return extras


def _picked(tensor: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
    """`tensor[cells]`, for which PyTorch would wait if the tensor is on a GPU."""
    if tensor.is_cpu:
        return tensor[cells]
    if cells.all():
        return tensor.flatten(0, 1).clone()
    rows, columns = moved(cells.nonzero().T, tensor.device)
    return tensor[rows, columns]
