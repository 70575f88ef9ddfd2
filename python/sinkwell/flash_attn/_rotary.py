"""Rotary embedding from the caller's tables."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._errors import ArgumentError
from ._call import Call
from ._lengths import Spans, read_integers
from ._placement import Placement
from ._shapes import FLOATS, FP8


class Rotary:
    """Rotates a call's queries and new keys, from each sequence's first new position."""

    def __init__(self, call: Call, placement: Placement) -> None:
        cos, sin = call.rotary_cos, call.rotary_sin
        if cos is None or sin is None:
            raise ArgumentError("only one of rotary_cos and rotary_sin is given. Pass both.")
        if call.k is None:
            raise ArgumentError(
                "rotary_cos and rotary_sin are given without k and v. As in flash-attn, they apply "
                "only to a call that appends: rotate q yourself."
            )
        pairs = call.q.shape[-1] // 2
        for name, table in (("rotary_cos", cos), ("rotary_sin", sin)):
            if table.ndim != 2 or table.shape[1] > pairs or table.dtype not in FLOATS + FP8:
                raise ArgumentError(
                    f"{name} is {table.dtype} of shape {list(table.shape)}, but must be float32, "
                    f"float16, bfloat16 or fp8 of shape [positions, at most {pairs}]."
                )
        if sin.shape != cos.shape:
            raise ArgumentError(
                f"rotary_sin has shape {list(sin.shape)}, but rotary_cos has {list(cos.shape)}."
            )
        lengths = placement.lengths
        if (given := call.rotary_seqlens) is not None:
            lengths = read_integers("rotary_seqlens", given, len(lengths), placement.padding)
        self._cos, self._sin = cos, sin
        self._bases = np.array(lengths, np.uint64)
        self._interleaved = call.rotary_interleaved

    def rotate(self, tokens: Tensor, spans: Spans, *, advancing: bool = True) -> Tensor:
        """A rotated float32 copy of [tokens, heads, dim]. Rows outside the spans mean nothing."""
        positions = np.zeros(len(tokens), np.uint64)
        steps = spans.indices().astype(np.uint64) if advancing else np.uint64(0)
        positions[spans.rows()] = self._bases[spans.owners()] + steps
        cos, sin = self._look_up(positions)

        rotated = tokens.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        pairs = cos.shape[-1]
        if self._interleaved:
            x, y = rotated[..., 0 : 2 * pairs : 2], rotated[..., 1 : 2 * pairs : 2]
        else:
            x, y = rotated[..., :pairs], rotated[..., pairs : 2 * pairs]
        # One rounding for each operation, none fused, so a token's bits do not depend on whether it
        # falls in a vector loop or its tail.
        x_sin, y_sin = x * sin, y * sin
        x.mul_(cos).sub_(y_sin)
        y.mul_(cos).add_(x_sin)
        return rotated

    def _look_up(self, positions: NDArray[np.uint64]) -> tuple[Tensor, Tensor]:
        if positions.size and positions.max() >= len(self._cos):
            raise ArgumentError(
                f"rotary_cos has {len(self._cos)} rows, but a token stands at position "
                f"{positions.max()}. Pass longer tables."
            )
        index = torch.from_numpy(positions.astype(np.int64))
        cos, sin = (t.index_select(0, index).float().unsqueeze(1) for t in (self._cos, self._sin))
        return cos, sin
