"""All that the command line asks of the adapter beyond its public classes.

A command feeds its text in pieces, so it has to ask beforehand what one whole call would be told.
"""

from ._cache import DEFAULT_MAX_FORWARD, DEFAULT_REWIND, SinkwellCache
from ._config import own_layers, text_config
from ._families import without_head
from ._layout import (
    DEFAULT_SINK_TOKENS,
    STORAGE_OF,
    check_config,
    check_length,
    impose_window,
    widest_window,
)
from ._rotary import why_not_streaming

__all__ = [
    "DEFAULT_MAX_FORWARD",
    "DEFAULT_REWIND",
    "DEFAULT_SINK_TOKENS",
    "STORAGE_OF",
    "check_config",
    "check_length",
    "check_room",
    "expect_length",
    "impose_window",
    "own_layers",
    "text_config",
    "why_not_streaming",
    "widest_window",
    "without_head",
]


def expect_length(cache: SinkwellCache, tokens: int) -> None:
    """Has a RoPE that depends on the text's length treat each piece as part of so many tokens."""
    cache._expected_length = tokens


def check_room(cache: SinkwellCache, tokens: list[int]) -> None:
    """Refuses rows of these lengths if they do not fit, however short the chunks."""
    cache._batch.longest_forward(tokens)
