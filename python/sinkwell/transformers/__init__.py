"""sinkwell as the cache and the attention of a transformers model.

Importing this registers `attn_implementation="sinkwell"`, and lets continuous batching accept it.
"""

# ruff: noqa: E402
from .. import _extras, _surface

_extras.require_extra("sinkwell.transformers", "transformers", ["torch", "transformers"])

from . import _attention, _continuous
from ._assistant import SinkwellAssistant
from ._cache import SinkwellCache
from ._drafts import Drafts
from ._prefixes import SinkwellPrefixes

_attention.register()
_continuous.register()

__all__ = ["Drafts", "SinkwellAssistant", "SinkwellCache", "SinkwellPrefixes"]
_surface.publish(__name__)
