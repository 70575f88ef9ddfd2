"""What every rank but 0 does: it carries out each order that comes round, and passes it on."""

from functools import partial
from typing import Any

import torch

from .._errors import StateError
from ..transformers._chunks.views import layer_views
from ..transformers._context import NAME, ChunkCache, OpenChunk, with_attention, within
from ..transformers._model.parts import cache_argument
from ..transformers._model.transfers import CPU, moved
from ..transformers._rotary import hook_rotary
from ._circle import DONE, Circle
from ._errors import ShardError, to_report
from ._link import Message
from ._stage import Stage


class Follower:
    def __init__(self, circle: Circle, stage: Stage, decoder: Any) -> None:
        self._circle = circle
        self._stage = stage
        self._decoder = decoder
        views = layer_views(decoder.config.num_hidden_layers, lambda: 0)
        self._with_cache = {cache_argument(decoder): ChunkCache(layers=views)}
        hook_rotary(decoder)

    def serve(self) -> None:
        try:
            while True:
                self._circle.send(self._answered(self._circle.receive()))
        except ShardError:
            if self._circle.end != DONE:
                raise

    def _answered(self, message: Message) -> Message:
        fields = message.fields
        self._stage.drop(fields["dropped"])
        if "error" in fields:
            return message
        try:
            if fields["order"] == "forward":
                return Message(fields, self._forward(message.tensor, **fields["arguments"]))
            fields["answers"].append(self._stage.carry_out(fields["order"], fields["arguments"]))
        except Exception as error:  # rank 0 undoes the call, and raises it there
            fields["error"] = to_report(error, self._circle.rank)
        return Message(fields)

    @torch.inference_mode()
    def _forward(
        self, hidden: Any, step: int, positions: list[int], rotates: bool, last_position: int
    ) -> Any:
        chunk = OpenChunk(self._stage.objects[step], rotates, last_position)
        if chunk.step.positions.tolist() != positions:
            raise StateError("its cache is out of step with that of rank 0. Reset the cache.")
        forward = partial(
            self._decoder,
            inputs_embeds=moved(hidden, self._stage.device),
            position_ids=moved(torch.tensor([positions], device=CPU), self._stage.device),
            use_cache=True,
            return_dict=True,
            **self._with_cache,
        )
        run = partial(with_attention, self._decoder.config, NAME, partial(within, chunk, forward))
        # The wait for a GPU is part of the work, so one that hangs counts as silence.
        return self._circle.work(lambda: run().last_hidden_state.cpu())
