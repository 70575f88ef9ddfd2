"""sinkwell as the cache and the attention of a transformers model.

Importing this registers `attn_implementation="sinkwell"`, and lets continuous batching accept it.

The public classes are at the top. Under them, each folder imports only those after it: `_compiled`,
`_contents`, `_calls`, `_saving`, `_probe`, `_media`, `_chunks`, `_by_name`, `_text`, `_model`.
"""

# ruff: noqa: E402
from .. import _extras, _surface

_extras.require_extra("sinkwell.transformers", "transformers", ["torch", "transformers"])

from ._assistant import SinkwellAssistant
from ._cache import SinkwellCache
from ._calls import continuous as _continuous
from ._chunks import attention as _attention
from ._prefixes import SinkwellPrefixes
from ._text.drafts import Drafts

_attention.register()
_continuous.register()

__all__ = ["Drafts", "SinkwellAssistant", "SinkwellCache", "SinkwellPrefixes"]
_surface.publish(__name__)
