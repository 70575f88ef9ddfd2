"""All that the command line asks of the adapter beyond its public classes.

A command feeds its text in pieces, so it has to ask beforehand what one whole call would be told.
"""

from ._cache import DEFAULT_MAX_FORWARD as DEFAULT_MAX_FORWARD
from ._cache import DEFAULT_REWIND as DEFAULT_REWIND
from ._cache import SinkwellCache
from ._model.config import own_layers as own_layers
from ._model.config import text_config as text_config
from ._model.families import without_head as without_head
from ._model.layout import DEFAULT_SINK_TOKENS as DEFAULT_SINK_TOKENS
from ._model.layout import DTYPE_OF as DTYPE_OF
from ._model.layout import STORAGE_OF as STORAGE_OF
from ._model.layout import check_config as check_config
from ._model.layout import check_length as check_length
from ._model.layout import impose_window as impose_window
from ._model.layout import widest_window as widest_window
from ._model.placement import usable_device as usable_device
from ._model.rope import why_not_streaming as why_not_streaming
from ._model.transfers import CPU as CPU


def expect_length(cache: SinkwellCache, tokens: int) -> None:
    """Has a RoPE that depends on the text's length treat each piece as part of so many tokens."""
    cache._expected_length = tokens


def check_room(cache: SinkwellCache, tokens: list[int]) -> None:
    """Refuses rows of these lengths if they do not fit, however short the chunks."""
    cache._batch.longest_forward(tokens)
