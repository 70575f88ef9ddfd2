"""Runs a decoder over its input a chunk at a time, each chunk unpadded and in a step of its own."""

from collections.abc import Callable
from typing import Any

import torch

from ._attention import OpenChunk, open_chunk
from ._batch import Batch
from ._inputs import Inputs


@torch.no_grad()
def run_in_chunks(
    forward: Callable[..., Any], inputs: Inputs, batch: Batch, max_forward: int, rotates: bool
) -> Any:
    """The decoder's output for the whole input, with zeros where there was padding."""
    output = None
    states: list[torch.Tensor | None] = []
    for start in range(0, inputs.is_token.shape[1], max_forward):
        columns = slice(start, start + max_forward)
        is_token = inputs.is_token[:, columns]
        packed = {name: t[:, columns][is_token][None] for name, t in inputs.per_token.items()}
        with batch.step(is_token) as step:
            if step is None:
                continue
            token = open_chunk.set(OpenChunk(step, rotates))
            try:
                output = forward(**packed, **inputs.passed_on, use_cache=True, return_dict=True)
            finally:
                open_chunk.reset(token)
        parts = (output.last_hidden_state, *(output.hidden_states or ()))
        states = states or [
            None if part is None else part.new_zeros(*inputs.is_token.shape, part.shape[-1])
            for part in parts
        ]
        for state, part in zip(states, parts, strict=True):
            if state is not None:
                state[:, columns][is_token] = part[0]

    assert output is not None  # checked_inputs refuses an input that is all padding
    output.last_hidden_state = states[0]
    if output.hidden_states is not None:
        output.hidden_states = tuple(states[1:])
    return output
