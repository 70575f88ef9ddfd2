"""Attention over keys and values that the caller owns.

They lie in two tensors of [pages, page_size, kv_heads, dim], NumPy's or PyTorch's, with any
strides: float32, float16, bfloat16, float8_e4m3fn or float8_e5m2. A token's slot is
page * page_size + its offset in the page. A dense batch is a page for each sequence, and ragged
keys are one page. Every check comes before the first write, and no page is ever copied.
"""

from . import _surface
from ._borrowed import Entry, NewTokens, attention, merge, store

__all__ = ["Entry", "NewTokens", "attention", "merge", "store"]
_surface.publish(__name__)
