"""Puts a decoder's output together from its chunks'. States are [..., rows, columns, size]."""

from collections.abc import Callable
from typing import Any

import torch

from .._model.transfers import moved
from .inputs import Inputs

# The outputs that have a tensor for each layer, with a row for each token.
BY_LAYER = ("hidden_states", "router_logits")


class Output:
    """Gathers the wanted last columns from the chunks."""

    def __init__(self, inputs: Inputs) -> None:
        self._shape = (inputs.is_token.shape[0], inputs.wanted)
        self._first = inputs.is_token.shape[1] - inputs.wanted
        self.whole: Any = None

    def place(self, start: int, cells: torch.Tensor, part: Any) -> None:
        """`part` has the True cells of [rows, columns from `start`]."""
        if start == self._first and cells.shape == self._shape and cells.all():
            # Not a view, which could not be marked as having no backward pass.
            self.whole = mapped(part, lambda s: s.reshape(self._shape_of(s)).clone())
            return
        if self.whole is None:
            self.whole = mapped(part, lambda s: s.new_zeros(self._shape_of(s)))
        rows, columns = cells.nonzero().T
        columns = columns + (start - self._first)
        (kept,) = (columns >= 0).nonzero().T
        places = torch.stack([rows[kept], columns[kept], kept])
        for state, packed in zip(states_of(self.whole), states_of(part), strict=True):
            places = moved(places, state.device)
            state[..., places[0], places[1], :] = packed.flatten(-3, -2)[..., places[2], :]

    def _shape_of(self, state: torch.Tensor) -> tuple[int, ...]:
        return (*state.shape[:-3], *self._shape, state.shape[-1])


def states_of(output: Any) -> list[torch.Tensor]:
    by_layer = (state for name in BY_LAYER for state in output.get(name) or ())
    return [output.last_hidden_state, *(state for state in by_layer if state is not None)]


def mapped(output: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """An output of the same form, with each state changed."""
    fields = {**output, "last_hidden_state": change(output.last_hidden_state)}
    for name in filter(output.get, BY_LAYER):
        fields[name] = tuple(state if state is None else change(state) for state in output[name])
    return type(output)(**fields)


def with_router_logits(output: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """transformers gives these one axis for rows and columns together."""
    if output.get("router_logits"):
        output["router_logits"] = tuple(map(change, output["router_logits"]))
    return output


def stacked(outputs: list[Any]) -> Any:
    """The rows of several whole outputs, as one."""
    parts = zip(*map(states_of, outputs), strict=True)
    return mapped(outputs[0], lambda state: torch.cat(next(parts), max(state.ndim - 3, 0)))
