"""The side of a SinkwellCache that faces the model: what it does in `generate` and in a forward."""

from collections.abc import Callable
from typing import Any

import torch

from ..._errors import ArgumentError, FormatError, StateError
from .._chunks.inputs import WANTED, wants_every_column
from .._chunks.runner import Runner
from .._media.arguments import brings_media, has_all_media, of_text, placeholders
from .._model.function import Function, function_of
from .._model.layout import decoder_of, kept_window
from .._model.parts import without_head
from .._probe.learning import profile_of
from .._saving.pickles import Traits
from .._takeover import Guest, uncompiled
from .._text.align import Text, keep_what_serves
from .._text.batch import Batch
from .binding import Binding
from .places import past_accelerate
from .resume import is_whole_text, starts_over, text_fed_again, text_to_prefill, without_columns


class BatchGuest(Guest):
    _batch: Batch
    _traits: Traits
    # None from a pickle until the cache meets its model.
    _binding: Binding | None
    _speculates = False
    # The least length for which a RoPE that depends on the length picks its frequencies.
    _expected_length = 0
    # Its rows, while a whole text with images is on its way to the layers that can compare it.
    _set_aside: Batch | None = None

    def _bound(self, call: str) -> Binding:
        if self._binding is None:
            raise StateError(
                f"{call}: this cache is from a pickle, and has not met its model yet. "
                "Give it to the model first, or make a SinkwellCache(model)."
            )
        return self._binding

    def _function(self) -> Function:
        """The one that made the keys, or without keys the one that would."""
        if self._batch.function and (self._batch.columns or self._binding is None):
            return self._batch.function
        return function_of(self._bound("SinkwellCache").decoder)

    def _may_serve(self, text: Text) -> bool:
        """Whether the model would make the same keys for a common beginning of this text."""
        batch, binding = self._batch, self._binding
        if binding and not binding.may_resume(batch):
            return False
        # Keys that were read for a text of just this length have its frequencies.
        is_expected = text.marks.shape[1] == self._expected_length == batch.columns + 1
        return is_expected or text.has_same_rope(batch, self._traits.rope_border)

    def _start(self, text: Text | None) -> None:
        """Keeps what serves this whole text, which may be nothing."""
        self._batch.require_no_tree("generate")
        if not (text and text.marks.numel() and self._batch.columns):
            return
        batch, binding = self._batch, self._bound("generate")
        places = placeholders(text.marks, binding.runner.intake).any(0)
        # Which images the cache cannot do without is known only once it has gone back.
        kept = batch.select(range(len(batch.rows))) if places.any() else batch
        if self._may_serve(text):
            keep_what_serves(kept, text, binding.embedding)
        else:
            kept.clear()
        if any(row.has_embeddings(places, kept.columns) for row in batch.rows if kept is not batch):
            raise ArgumentError(
                "generate: the cache has to read an image of this text again, but the call does "
                "not bring it. Give the processor's output for the whole text, with all its images."
            )
        batch.rows = kept.rows

    def _check_drafts(self, drafts: int) -> None:
        """Refuses drafts before they are stored, if `crop` might be unable to take them back."""
        pool = self._batch.pool
        rewind = pool.limits["rewind"]
        if drafts > rewind and any(layer and kept_window(layer) for layer in pool.layers):
            raise ArgumentError(
                f"SinkwellCache: {drafts} drafts at a time are more than rewind={rewind} can take "
                f"back. Make the cache with rewind={drafts} or more, "
                "or lower prompt_lookup_num_tokens or the draft model's num_assistant_tokens."
            )

    def _meet(self, model: Any) -> None:
        binding = self._binding
        if binding is None:
            function = function_of(decoder_of(model))
            if difference := self._function().difference(function):
                raise FormatError(f"SinkwellCache: the pickle is from another model: {difference}.")
            met = Binding(
                model, Runner(without_head(model), profile_of(model), self._batch.pool.layers)
            )
            self._batch.move_to(met.pool_for(self._batch, self._batch.pool.layers))
            self._batch.function, self._binding = function, met
        # A cache that has met only the decoder has yet to hear from the head.
        elif binding.model is not model and binding.model is without_head(model):
            self._binding = Binding(model, binding.runner)

    def _is_for(self, model: Any) -> bool:
        return self._binding is not None and self._binding.decoder is without_head(model)

    def _prefill(self, model: Any, ids: Any, config: Any, arguments: dict[str, Any]) -> None:
        if not self._is_for(model):
            return
        intake = self._bound("generate").runner.intake
        if brings_media(arguments, intake):
            config.prefill_chunk_size = None  # whose chunks might cut a span
        if self._brings_all_media(ids, arguments) and is_whole_text(ids, config, arguments):
            self._start_with_media()
        elif self._batch.columns:
            text = of_text(arguments, intake)
            self._start(text_to_prefill(ids, config, text, self._traits.embeds_types))

    def _brings_all_media(self, ids: Any, arguments: dict[str, Any]) -> bool:
        intake = self._bound("generate").runner.intake
        return (
            has_all_media(ids, arguments, intake)
            if self._batch.columns
            else brings_media(arguments, intake)
        )

    def _start_with_media(self) -> None:
        """The model needs all of such a text to place its images, so the cache looks empty."""
        batch = self._batch
        batch.require_no_tree("generate")
        if batch.columns and not self._traits.rope_border:
            self._set_aside = Batch(batch.pool, batch.packs, batch.rows, batch.function)
        batch.clear()

    @uncompiled
    def _prepare(self, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        return past_accelerate(model, self._with_wanted_columns(model, arguments))

    def _with_wanted_columns(self, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        wanted = arguments.get("logits_to_keep")
        if not (isinstance(wanted, int) and wanted > 0) or model.config.is_encoder_decoder:
            return arguments
        # `generate` never says that it has stopped drafting, but its calls all give positions.
        if self._speculates and arguments.get("position_ids") is not None:
            self._check_drafts(wanted - 1)
        wants_all = wants_every_column(arguments, without_head(model).config)
        if self._batch.columns and starts_over(arguments) and self._is_for(model):
            ids = arguments.get("input_ids")
            if self._brings_all_media(torch.empty(0) if ids is None else ids, arguments):
                self._start_with_media()
            else:
                text = text_fed_again(arguments, self._traits.embeds_types)
                if wants_all:
                    text.wanted = text.marks.shape[1]
                self._start(text)
                arguments = without_columns(arguments, self._batch.columns)
        return arguments if wants_all else arguments | {WANTED: wanted}

    def _ready_for(self, decoder: Any) -> Binding:
        self._meet(decoder)
        binding = self._bound("forward")
        if decoder is not binding.decoder:
            raise ArgumentError("SinkwellCache: this cache was made for another model.")
        if not self._batch.columns and self._batch.drafts is None:
            binding.plan_again(self._batch, self._traits.policy)
        return binding

    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        earlier, self._set_aside = self._set_aside, None
        binding = self._ready_for(decoder)
        as_dict = arguments.pop("return_dict", decoder.config.return_dict)
        if earlier and (
            self._batch.columns
            or earlier.pool is not self._batch.pool
            or not binding.may_resume(earlier)
        ):
            earlier = None
        try:
            output = binding.run(forward, arguments, self._batch, self._expected_length, earlier)
        except BaseException:
            if earlier and not self._batch.columns:
                self._batch.replace(earlier.pool, earlier.rows, earlier.function)
            raise
        output[binding.runner.cache_argument] = self
        return output.to_tuple() if as_dict is False else output
