"""The paged cache and attention of Text Generation Inference, on the CPU."""

from .._extras import require_extra

require_extra("sinkwell.paged", "torch", ["torch"])

from ._attention import SUPPORTS_WINDOWING, attention, paged_attention  # noqa: E402
from ._cache import KVCache, KVScales  # noqa: E402
from ._seqlen import Seqlen  # noqa: E402

__all__ = ["SUPPORTS_WINDOWING", "KVCache", "KVScales", "Seqlen", "attention", "paged_attention"]
