"""Keeps Phi-3's `generate` from dropping the caller's cache.

It does so when the text outgrows `original_max_position_embeddings`, to read it all again with the
frequencies for long texts, and would go on with a stock cache without a word.
"""

from typing import Any

import torch

from transformers import GenerationMixin

from ._rotary import changing_rope_type, rotary_of


def keep_cache(model: Any, kept: type[Any]) -> None:
    is_phi3 = model.config.model_type == "phi3" and model.can_generate()
    if is_phi3 and not isinstance(model.prepare_inputs_for_generation, _CacheKeeper):
        model.prepare_inputs_for_generation = _CacheKeeper(model, kept)


def stop_keeping_cache(model: Any) -> None:
    if isinstance(keeper := vars(model).get("prepare_inputs_for_generation"), _CacheKeeper):
        keeper.remove()


class _CacheKeeper:
    """Stands in for `prepare_inputs_for_generation` until it is removed."""

    def __init__(self, model: Any, kept: type[Any]) -> None:
        self._model = model
        self._kept = kept
        self._was_patched = "prepare_inputs_for_generation" in vars(model)
        self.__wrapped__ = model.prepare_inputs_for_generation

    def __call__(self, input_ids: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        inputs = self.__wrapped__(input_ids, *args, **kwargs)
        cache = kwargs.get("cache")
        if not isinstance(cache, self._kept) or inputs.get("cache") is cache:
            return inputs
        positions = kwargs.get("position_ids")
        is_whole = positions is None or not positions[..., 0].any()
        if changing_rope_type(rotary_of(self._model)) and is_whole:
            cache.reset()
            return inputs | {"cache": cache}
        # The frequencies stay as they are, and so the cached keys stay right.
        return GenerationMixin.prepare_inputs_for_generation(self._model, input_ids, **kwargs)

    def remove(self) -> None:
        if self._was_patched:
            self._model.prepare_inputs_for_generation = self.__wrapped__
        else:
            del self._model.prepare_inputs_for_generation
