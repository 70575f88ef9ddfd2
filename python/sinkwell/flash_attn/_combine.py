"""FA3's way to join attention over separate sets of keys, on any device."""

import torch
from torch import Tensor

from .._errors import ArgumentError


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns (output, lse), from parts of [splits, batch, tokens, heads, dim] and their lse.

    An lse is [..., tokens, heads] here. A part's row whose lse is infinite is left out.
    """
    tensors = {"out_partial": out_partial, "lse_partial": lse_partial}
    for name, tensor in (tensors if out is None else tensors | {"out": out}).items():
        if not isinstance(tensor, Tensor):
            raise ArgumentError(
                f"flash_attn_combine: {name} is a {type(tensor).__name__}, but must be a tensor."
            )
    for name, given, shape in (
        ("lse_partial", lse_partial, out_partial.shape[:-1]),
        ("out", out, out_partial.shape[1:]),
    ):
        if given is not None and given.shape != shape:
            raise ArgumentError(
                f"flash_attn_combine: {name} has shape {list(given.shape)}, but must have "
                f"{list(shape)} to match out_partial."
            )
    empty = lse_partial.isinf()
    parts = lse_partial.float().masked_fill(empty, -torch.inf)
    weighted = parts.softmax(0).unsqueeze(-1) * out_partial
    joined = weighted.masked_fill(empty.unsqueeze(-1), 0).sum(0).to(out_dtype or out_partial.dtype)
    return joined if out is None else out.copy_(joined), parts.logsumexp(0)
