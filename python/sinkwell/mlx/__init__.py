"""Caches that mlx-lm's own generation loop runs on, and its prompt-cache files."""

# ruff: noqa: E402
from .. import _extras, _surface

_extras.require_extra("sinkwell.mlx", "mlx", ("mlx", "mlx_lm", "safetensors"))

from ._files import load_prompt_cache, save_prompt_cache
from ._kinds import KVCache, RotatingKVCache
from ._model import make_prompt_cache

__all__ = [
    "KVCache",
    "RotatingKVCache",
    "load_prompt_cache",
    "make_prompt_cache",
    "save_prompt_cache",
]
_surface.publish(__name__)
