"""sinkwell as the cache and the attention of a transformers model.

Importing this registers `attn_implementation="sinkwell"`, and lets continuous batching accept it.
"""

from .._extras import require_extra

require_extra("sinkwell.transformers", "transformers", ["torch", "transformers"])

from ._assistant import SinkwellAssistant  # noqa: E402
from ._attention import register  # noqa: E402
from ._cache import SinkwellCache  # noqa: E402
from ._continuous import register_continuous_batching  # noqa: E402
from ._prefixes import SinkwellPrefixes  # noqa: E402

register()
register_continuous_batching()

__all__ = ["SinkwellAssistant", "SinkwellCache", "SinkwellPrefixes"]
