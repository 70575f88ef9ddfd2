"""All that the command line asks of the adapter beyond its public classes.

A command feeds its text in pieces, so it has to ask beforehand what one whole call would be told.
"""

from typing import Any

from .._errors import ArgumentError
from ._cache import DEFAULT_MAX_FORWARD as DEFAULT_MAX_FORWARD
from ._cache import DEFAULT_REWIND as DEFAULT_REWIND
from ._cache import SinkwellCache
from ._model.config import own_layers as own_layers
from ._model.function import fixed
from ._model.layout import DEFAULT_SINK_TOKENS as DEFAULT_SINK_TOKENS
from ._model.layout import DTYPE_OF as DTYPE_OF
from ._model.layout import STORAGE_OF as STORAGE_OF
from ._model.layout import decoder_of
from ._model.layout import impose_window as impose_window
from ._model.layout import widest_window as widest_window
from ._model.parts import context_length as context_length
from ._model.parts import text_config as text_config
from ._model.parts import without_head as without_head
from ._model.placement import usable_device as usable_device
from ._model.rope import changing_rope_type, rotaries_of
from ._model.transfers import CPU as CPU
from ._probe.learning import profile_of as profile_of


def check_config(config: Any) -> None:
    """Refuses what can be refused before the weights are loaded."""
    if config.is_encoder_decoder:
        raise ArgumentError(
            f"A {config.model_type} has an encoder, but the commands take models that continue a "
            "text. Use sinkwell.transformers for it."
        )


def why_not_streaming(model: Any) -> str | None:
    return profile_of(model).why_not_streaming


def has_changing_rope(model: Any) -> bool:
    """Whether its frequencies depend on the text's length, so that no prefix can be shared."""
    return bool(changing_rope_type(*rotaries_of(decoder_of(model))))


def expect_same_weights(model: Any) -> None:
    """Spares each new text the sampling of every weight, which takes as long as a short forward."""
    fixed.add(decoder_of(model))


def expect_length(cache: SinkwellCache, tokens: int) -> None:
    """Has a RoPE that depends on the text's length treat each piece as part of so many tokens."""
    cache._expected_length = tokens


def check_room(cache: SinkwellCache, tokens: list[int]) -> None:
    """Refuses rows of these lengths if they do not fit, however short the chunks."""
    cache._batch.longest_forward(tokens)
