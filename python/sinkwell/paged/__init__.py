"""The paged cache and attention of Text Generation Inference."""

# ruff: noqa: E402
from .. import _extras, _surface

_extras.require_extra("sinkwell.paged", "torch", ["torch"])

from ._attention import SUPPORTS_WINDOWING, attention, paged_attention
from ._cache import KVCache, KVScales, get_kv_scales
from ._seqlen import Seqlen

__all__ = [
    "SUPPORTS_WINDOWING",
    "KVCache",
    "KVScales",
    "Seqlen",
    "attention",
    "get_kv_scales",
    "paged_attention",
]
_surface.publish(__name__)
