"""Caches that mlx-lm's own generation loop runs on, and its prompt-cache files."""

from .._extras import require_extra

require_extra("sinkwell.mlx", "mlx", ("mlx", "mlx_lm"))

from ._cache import KVCache, RotatingKVCache  # noqa: E402
from ._files import load_prompt_cache, save_prompt_cache  # noqa: E402
from ._model import make_prompt_cache  # noqa: E402

__all__ = [
    "KVCache",
    "RotatingKVCache",
    "load_prompt_cache",
    "make_prompt_cache",
    "save_prompt_cache",
]
