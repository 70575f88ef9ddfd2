"""The random queries, keys and values of a case."""

import numpy as np
from numpy.typing import NDArray

from .cases import Case, DType

Floats = NDArray[np.float32]

# The rows that follow a text: a token that is not in it, and two that spoil whatever sees them.
WRONG, NAN, INFINITE = -3, -2, -1


def _representable(values: Floats, dtype: DType) -> Floats:
    if dtype == "bf16":
        return (values.view(np.uint32) & np.uint32(0xFFFF_0000)).view(np.float32)
    return values.astype(np.float16).astype(np.float32) if dtype == "f16" else values


class Tokens:
    """Unit normal rows, as [tokens, heads, dim]. Row p is the text's token at position p."""

    def __init__(self, case: Case) -> None:
        random = np.random.default_rng(0)

        def rows(heads: int, dim: int) -> Floats:
            values = random.standard_normal((case.tokens - WRONG, heads, dim), np.float32)
            values[NAN], values[INFINITE] = np.nan, np.inf
            return _representable(values, case.dtype)

        layer = case.layer
        self.query = rows(case.heads, layer.head_dim)
        self.key = rows(layer.kv_heads, layer.head_dim)
        self.value = (
            self.key[..., : case.value_dim]
            if layer.values_in_keys
            else rows(layer.kv_heads, case.value_dim)
        )
        # Large enough to take a good part of the weight, so that ignoring them shows.
        self.sinks = np.linspace(2, 6, case.heads, dtype=np.float32) if case.sinks else None
        self.slopes = np.geomspace(0.1, 0.002, case.heads, dtype=np.float32) if case.alibi else None
