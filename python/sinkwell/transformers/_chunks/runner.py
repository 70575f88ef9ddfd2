"""Runs a decoder over its input a chunk at a time, each chunk unpadded and in a step of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import Cache as HostCache

from ..._interrupts import ending_with
from ..._layer import Layer
from .._context import NAME, OpenChunk, with_attention
from .._model.config import recurrent_layers, text_config
from .._model.families import cache_argument
from .._model.placement import placement_of
from .._model.transfers import moved
from .._text.batch import Batch, Group
from .._text.history import send_for_marks
from .inputs import Inputs
from .views import layer_views, put_states, take_states

# The outputs that have a tensor for each layer, with a row for each token.
BY_LAYER = ("hidden_states", "router_logits")


class Runner:
    """Knows how one decoder is called with one list of layers. It holds no tokens."""

    def __init__(self, decoder: Any, layers: list[Layer | None]) -> None:
        self._config = text_config(decoder.config)
        self.cache_argument = cache_argument(decoder)
        self.rotates = any(layer and layer.rope for layer in layers)
        self.placement = placement_of(decoder)
        self.recurrent = {i: self.placement.layers[i] for i in recurrent_layers(decoder.config)}
        self._states_per_layer = getattr(self._config, "number_of_conv_states", 1)
        self._layers = len(layers)
        self._has_latent = any(layer and layer.values_in_keys for layer in layers)
        self._owners = {
            index: layer.shares
            for index, layer in enumerate(layers)
            if layer and layer.shares is not None
        }

    def run(
        self, forward: Callable[..., Any], inputs: Inputs, batch: Batch, repeats: int = 1
    ) -> Any:
        """The decoder's output, with zeros at padding, and with each row `repeats` times."""
        restore = partial(torch.set_grad_enabled, torch.is_grad_enabled())
        read = partial(ending_with, restore, partial(self._read, forward, inputs, batch))
        output = with_attention(self._config, NAME, read)
        if repeats > 1:
            output = _mapped(output, lambda state: state.repeat_interleave(repeats, -3))
        return _with_router_logits(output, lambda logits: logits.flatten(0, 1))

    def _read(self, forward: Callable[..., Any], inputs: Inputs, batch: Batch) -> Any:
        torch.set_grad_enabled(False)
        output, entry = _Output(inputs), self.placement.entry
        marked = {name: t for name, t in inputs.per_token.items() if name != "position_ids"}

        def attend(columns: slice, is_token: torch.Tensor, groups: list[Group]) -> None:
            for group in groups:
                cells = is_token
                if len(groups) > 1:
                    cells = torch.zeros_like(is_token)
                    cells[group.rows] = is_token[group.rows]
                shape = (1 if batch.packs else len(group.rows), -1)
                tokens = {
                    name: moved(_picked(tensor[:, columns], cells), entry).unflatten(0, shape)
                    for name, tensor in inputs.per_token.items()
                }
                batch.pool.run(
                    OpenChunk(
                        group.step,
                        self.rotates,
                        inputs.last_position,
                        self._has_latent,
                        self._owners,
                    ),
                    partial(self._forward, forward, group, tokens | inputs.passed_on),
                    partial(output.place, columns.start, cells & inputs.is_token[:, columns]),
                )

        def feed(batch: Batch, columns: slice, is_token: torch.Tensor) -> None:
            marks = send_for_marks({name: tensor[:, columns] for name, tensor in marked.items()})
            batch.step(is_token, marks, partial(attend, columns, is_token))

        def read(length: int) -> None:
            for start in range(0, inputs.is_token.shape[1], length):
                columns = slice(start, start + length)
                feed(batch, columns, inputs.is_token[:, columns])

        batch.pool.feed(batch, inputs.is_token, read)
        if output.whole is None:
            # All was padding. One column, in sequences that are thrown away, shows the form.
            feed(Batch(batch.pool, batch.packs), slice(0, 1), ~inputs.is_token[:, :1])
        return output.whole

    def _forward(self, forward: Callable[..., Any], group: Group, arguments: dict[str, Any]) -> Any:
        length = group.length
        views = layer_views(self._layers, lambda: length)
        put_states(views, self.recurrent, self._states_per_layer, group.states)
        cache = {self.cache_argument: HostCache(layers=views)}
        output = forward(**arguments, **cache, use_cache=True, return_dict=True)
        group.states = take_states(views, self.recurrent, len(group.rows))
        shape = arguments["position_ids"].shape
        return _with_router_logits(output, lambda logits: logits.view(*shape, -1))


class _Output:
    """Gathers the wanted last columns from the chunks. States are [..., rows, columns, size]."""

    def __init__(self, inputs: Inputs) -> None:
        self._shape = (inputs.is_token.shape[0], inputs.wanted)
        self._first = inputs.is_token.shape[1] - inputs.wanted
        self.whole: Any = None

    def place(self, start: int, cells: torch.Tensor, part: Any) -> None:
        """`part` has the True cells of [rows, columns from `start`]."""
        if start == self._first and cells.shape == self._shape and cells.all():
            # Not a view, which could not be marked as having no backward pass.
            self.whole = _mapped(part, lambda s: s.reshape(self._shape_of(s)).clone())
            return
        if self.whole is None:
            self.whole = _mapped(part, lambda s: s.new_zeros(self._shape_of(s)))
        rows, columns = cells.nonzero().T
        columns = columns + (start - self._first)
        (kept,) = (columns >= 0).nonzero().T
        places = torch.stack([rows[kept], columns[kept], kept])
        for state, packed in zip(states_of(self.whole), states_of(part), strict=True):
            places = moved(places, state.device)
            state[..., places[0], places[1], :] = packed.flatten(-3, -2)[..., places[2], :]

    def _shape_of(self, state: torch.Tensor) -> tuple[int, ...]:
        return (*state.shape[:-3], *self._shape, state.shape[-1])


def _picked(tensor: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
    """`tensor[cells]`, for which PyTorch would wait if the tensor is on a GPU."""
    if tensor.is_cpu:
        return tensor[cells]
    if cells.all():
        return tensor.flatten(0, 1).clone()
    rows, columns = moved(cells.nonzero().T, tensor.device)
    return tensor[rows, columns]


def states_of(output: Any) -> list[torch.Tensor]:
    by_layer = (state for name in BY_LAYER for state in output.get(name) or ())
    return [output.last_hidden_state, *(state for state in by_layer if state is not None)]


def _mapped(output: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """An output of the same form, with each state changed."""
    fields = {**output, "last_hidden_state": change(output.last_hidden_state)}
    for name in filter(output.get, BY_LAYER):
        fields[name] = tuple(state if state is None else change(state) for state in output[name])
    return type(output)(**fields)


def _with_router_logits(output: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """transformers gives these one axis for rows and columns together."""
    if output.get("router_logits"):
        output["router_logits"] = tuple(map(change, output["router_logits"]))
    return output
