"""A draft model that brings a bounded cache of its own."""

from typing import Any

import torch

from .._errors import ArgumentError
from ._cache import SinkwellCache
from ._model.layout import unwrapped
from ._model.parts import cache_argument


class SinkwellAssistant:
    """Goes into `generate` as `assistant_model`, in place of `model`.

    transformers gives a draft model a cache that grows without limit, and has no argument for
    another. This one drafts with a SinkwellCache. From one call of `generate` to the next, it
    keeps what the texts have in common if it can rewind that far, and otherwise starts afresh.
    It serves one call at a time.

    Args:
        model: The draft model. Its `generation_config` says how many tokens it drafts.
        **options: Those of SinkwellCache.
    """

    def __init__(self, model: torch.nn.Module, **options: Any) -> None:
        self.model: Any = model
        self.cache = SinkwellCache(model, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "model"), name)

    def generate(self, input_ids: Any = None, **arguments: Any) -> Any:
        """One round of drafts. From the second on, transformers passes the cache back, cropped."""
        model = unwrapped(self.model)
        name = cache_argument(model)
        if model.config.is_encoder_decoder:
            if arguments.get(name) is None:
                self.cache.reset()
            return self.model.generate(input_ids, **arguments | {name: self.cache})
        if arguments.get("attention_mask") is None:
            # Otherwise the model would take any pad token in the text for padding.
            arguments["attention_mask"] = torch.ones_like(input_ids)
        if arguments.get(name) is None:
            try:
                self.cache.align(
                    input_ids, arguments["attention_mask"], arguments.get("token_type_ids")
                )
            except ArgumentError:
                self.cache.reset()
            arguments[name] = self.cache
        return self.model.generate(input_ids, **arguments)
