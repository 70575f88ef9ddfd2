"""A cache's hold on its model: runs the decoder for it, if the keys are of its present function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..._autograd import forbid_backward
from ..._errors import ArgumentError, StateError
from ..._layer import Layer
from .._chunks.inputs import Inputs, checked_inputs
from .._chunks.outputs import states_of
from .._chunks.repeats import without_repeats
from .._chunks.runner import Runner
from .._context import streamed
from .._media.arguments import brings_media, of_text
from .._media.reading import merged_rows, read_rows, through_towers
from .._model.function import Function, function_of
from .._probe.learning import profile_of, thorough_plan
from .._rotary import hook_rotary
from .._takeover import Lease
from .._text.batch import Batch
from .._text.choice import new_pool
from .._text.history import marks_of
from .._text.pool import Pool
from .notices import notice_model


class Binding(Lease):
    def __init__(self, model: Any, runner: Runner) -> None:
        super().__init__(model)
        notice_model(model)
        self.runner = runner

    @property
    def embedding(self) -> Any:
        return self.decoder.get_input_embeddings()

    def plan_again(self, batch: Batch, policy: dict[str, Any]) -> None:
        """Has an empty batch follow the model as it is now: windows, RoPE, dtype and devices."""
        pool = self._pool_of(thorough_plan(self.model, policy), batch)
        batch.packs = self.runner.profile.packs
        if pool is not batch.pool:
            batch.replace(pool, [], batch.function)

    def pool_for(self, batch: Batch, layers: list[Layer | None]) -> Pool:
        """A pool of these layers where the model is now: the batch's own, if that is one."""
        return self._pool_of(Runner(self.decoder, profile_of(self.model), layers), batch)

    def _pool_of(self, runner: Runner, batch: Batch) -> Pool:
        hook_rotary(self.decoder)
        pool = batch.pool
        if (runner.layers, runner.placement.layers) != (pool.layers, pool.devices):
            pool = new_pool(self.decoder, runner.layers, runner.placement.layers, **pool.limits)
        self.runner = runner
        return pool

    def may_resume(self, batch: Batch) -> bool:
        """Whether the batch's keys serve a new text that begins alike."""
        function = function_of(self.decoder)
        return not (batch.difference(function) or _counts_from_the_end(function))

    def marks_of(self, arguments: dict[str, Any], empty: Batch) -> tuple[list[int], list[int]]:
        """Those of one whole text, and the shift after each token if it has any."""
        intake = self.runner.intake
        inputs = checked_inputs(of_text(arguments, intake), intake, empty)
        if not inputs.is_token.all():
            raise ArgumentError("lookup: attention_mask has padding. Give the text without it.")
        if brings_media(arguments, intake):
            inputs = merged_rows(
                self.decoder, self.own_forward, arguments, inputs, self.runner, empty
            )[0]
        shifts = inputs.positions.shifts
        return marks_of(inputs.marked)[0].tolist(), [] if shifts is None else shifts[0].tolist()

    def admit(self, arguments: dict[str, Any], batch: Batch) -> tuple[Inputs, int]:
        """All the checks of a forward. Gives its inputs, and how often each row was repeated."""
        before, intake = batch.columns, self.runner.intake
        text, repeats = of_text(arguments, intake), 1
        if not brings_media(arguments, intake):
            text, repeats = without_repeats(text, batch)
        inputs = checked_inputs(text, intake, batch)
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
        self,
        forward: Callable[..., Any],
        arguments: dict[str, Any],
        batch: Batch,
        length: int,
        earlier: Batch | None = None,
    ) -> Any:
        """A RoPE that depends on the text's length takes it to be at least `length`.

        An input with images takes what serves from the rows of `earlier`.
        """
        before = batch.columns
        inputs, repeats = self.admit(arguments, batch)
        inputs.last_position = max(inputs.last_position, length - 1)
        try:
            if brings_media(arguments, self.runner.intake):
                batch.require_no_tree("SinkwellCache: to read an image")
                read = partial(read_rows, self.runner, batch, earlier)
                output = through_towers(
                    self.decoder, forward, arguments, inputs, self.runner, batch, read
                )
            else:
                output = self.runner.run(forward, inputs, batch, repeats)
        finally:
            if repeats > 1 and batch.columns > before:
                batch.repeat(repeats)
        if inputs.encoded:
            batch.note_encoded(arguments["encoder_hidden_states"])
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
