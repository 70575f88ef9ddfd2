"""A cache's hold on its model: runs the decoder for it, if the keys are of its present function."""

from collections.abc import Callable
from typing import Any

import torch

from ..._autograd import forbid_backward
from ..._errors import ArgumentError, StateError
from ..._layer import Layer
from .._chunks.check import check_once
from .._chunks.inputs import Inputs, checked_inputs
from .._chunks.repeats import without_repeats
from .._chunks.runner import Runner, states_of
from .._context import streamed
from .._model.families import UNTESTED, family_of
from .._model.function import Function, function_of
from .._model.layout import plan_layers
from .._rotary import hook_rotary
from .._takeover import Lease
from .._text.batch import Batch
from .._text.choice import new_pool
from .._text.pool import Pool
from .notices import notice_dropped_caches


class Binding(Lease):
    def __init__(self, model: Any, layers: list[Layer | None]) -> None:
        super().__init__(model)
        notice_dropped_caches(model)
        self.runner = Runner(self.decoder, layers)
        if family_of(model) is UNTESTED:
            check_once(self.decoder, self.own_forward)

    @property
    def embedding(self) -> Any:
        return self.decoder.get_input_embeddings()

    def plan_again(self, batch: Batch, policy: dict[str, Any]) -> None:
        """Has an empty batch follow the model as it is now: windows, RoPE, dtype and devices."""
        hook_rotary(self.decoder)
        pool = self.pool_for(batch, plan_layers(self.decoder, **policy))
        if pool is not batch.pool:
            batch.replace(pool, [], batch.function)

    def pool_for(self, batch: Batch, layers: list[Layer | None]) -> Pool:
        """A pool of these layers where the model is now: the batch's own, if that is one."""
        runner, pool = Runner(self.decoder, layers), batch.pool
        if (layers, runner.placement.layers) != (pool.layers, pool.devices):
            pool = new_pool(self.decoder, layers, runner.placement.layers, **pool.limits)
        self.runner = runner
        return pool

    def may_resume(self, batch: Batch) -> bool:
        """Whether the batch's keys serve a new text that begins alike."""
        function = function_of(self.decoder)
        return not (batch.difference(function) or _counts_from_the_end(function))

    def admit(self, arguments: dict[str, Any], batch: Batch) -> tuple[Inputs, int]:
        """All the checks of a forward. Gives its inputs, and how often each row was repeated."""
        before = batch.columns
        arguments, repeats = without_repeats(arguments, batch)
        inputs = checked_inputs(arguments, self.decoder.config, batch)
        function = function_of(self.decoder, glance=before > 0)
        if difference := batch.difference(function):
            raise StateError(
                f"SinkwellCache: the model has changed since it read this text: {difference}. "
                "Call reset() and give the whole text, or give the whole text to generate."
            )
        _check_call_options(function, inputs, batch, repeats)
        batch.function = function
        return inputs, repeats

    def run(
        self, forward: Callable[..., Any], arguments: dict[str, Any], batch: Batch, length: int
    ) -> Any:
        """A RoPE that depends on the text's length takes it to be at least `length`."""
        before = batch.columns
        inputs, repeats = self.admit(arguments, batch)
        inputs.last_position = max(inputs.last_position, length - 1)
        try:
            output = self.runner.run(forward, inputs, batch, repeats)
        finally:
            if repeats > 1 and batch.columns > before:
                batch.repeat(repeats)
        if not before:
            # Some layers repack their weights when they first run.
            batch.function = function_of(self.decoder, glance=True)
        streamed.set(self.runner.rotates)
        if torch.is_grad_enabled():
            sources = [*self.decoder.parameters(), *inputs.per_token.values()]
            for state in states_of(output):
                forbid_backward(state, sources)
        return output


def _counts_from_the_end(function: Function) -> bool:
    """Activated LoRA acts on so many last tokens of each input."""
    return any(function.call_options.get("alora_offsets") or ())


def _check_call_options(function: Function, inputs: Inputs, batch: Batch, repeats: int) -> None:
    """These refer to the rows and columns of the input, and not to those of a chunk."""
    rows, columns = inputs.is_token.shape
    if "adapter_names" in function.call_options and rows * repeats > 1:
        raise ArgumentError(
            "SinkwellCache: adapter_names is handled for one row only. "
            "Choose the adapter with set_adapter, and make a call for each."
        )
    if _counts_from_the_end(function) and (
        rows * repeats > 1 or batch.chunk_length(inputs.is_token) < columns
    ):
        raise ArgumentError(
            "SinkwellCache: activated LoRA is handled for one row in one chunk only. "
            f"Give one row, and make the cache with max_forward={columns} or more."
        )
