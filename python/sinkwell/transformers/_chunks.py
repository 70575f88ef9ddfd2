"""Runs a decoder over its input a chunk at a time, each chunk unpadded and in a step of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ._attention import OpenChunk
from ._batch import Batch
from ._history import marks_of
from ._inputs import Inputs


@torch.no_grad()
def run_in_chunks(forward: Callable[..., Any], inputs: Inputs, batch: Batch, rotates: bool) -> Any:
    """The decoder's output for the whole input, with zeros where there was padding."""
    last_position = int(inputs.per_token["position_ids"].max())
    marks = marks_of(inputs.per_token)
    whole = None

    def place(columns: slice, part: Any) -> None:
        nonlocal whole
        whole = _zeros_like(part, inputs.is_token.shape) if whole is None else whole
        is_token = inputs.is_token[:, columns]
        if is_token.any():
            for state, packed in zip(hidden_states(whole), hidden_states(part), strict=True):
                state[:, columns][is_token] = packed[0]

    def run(batch: Batch, columns: slice, is_token: torch.Tensor) -> None:
        packed = {name: t[:, columns][is_token][None] for name, t in inputs.per_token.items()}
        with batch.step(is_token, marks[:, columns]) as step:
            if step is not None:
                batch.pool.run(
                    OpenChunk(step, rotates, last_position),
                    partial(
                        forward, **packed, **inputs.passed_on, use_cache=True, return_dict=True
                    ),
                    partial(place, columns),
                )

    with batch.pool.feeding(batch, inputs.is_token) as length:
        for start in range(0, inputs.is_token.shape[1], length):
            columns = slice(start, start + length)
            run(batch, columns, inputs.is_token[:, columns])
    if whole is None:
        # All was padding. One column, in sequences that are thrown away, shows the output's form.
        run(Batch(batch.pool), slice(1), ~inputs.is_token[:, :1])
    return whole


def hidden_states(output: Any) -> list[torch.Tensor]:
    states = (output.last_hidden_state, *(output.hidden_states or ()))
    return [state for state in states if state is not None]


def _zeros_like(output: Any, shape: torch.Size) -> Any:
    """An output of the same form for [rows, columns]."""

    def zeros(state: torch.Tensor | None) -> torch.Tensor | None:
        return None if state is None else state.new_zeros(*shape, state.shape[-1])

    fields = {**output, "last_hidden_state": zeros(output.last_hidden_state)}
    if output.hidden_states is not None:
        fields["hidden_states"] = tuple(map(zeros, output.hidden_states))
    return type(output)(**fields)
