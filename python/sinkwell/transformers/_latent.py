"""Attention over a latent that is stored once and never expanded, as in DeepSeek V3.

A head's key is [K c, r] and its value V c, for the latent c and the rotated channels r. Since
q . K c = K'q . c, and V can be applied after the weights, [c, r] serves all heads as key and value.
"""

from typing import Any

import torch

from .._attention import attention
from .._errors import ArgumentError


def attend_to_latent(
    module: Any, query: torch.Tensor, latent: torch.Tensor, rotated: torch.Tensor, **call: Any
) -> torch.Tensor:
    """Tensors are [tokens, heads, dim], and the last two have one head."""
    expansion = module.kv_b_proj
    if type(expansion) is not torch.nn.Linear or expansion.bias is not None:
        raise ArgumentError(
            f"SinkwellCache: kv_b_proj is a {type(expansion).__name__}, but must be a plain matrix "
            "to be folded into the queries. Merge its adapters, or leave it unquantised."
        )
    plain = query.shape[2] - rotated.shape[2]
    weight = expansion.weight.unflatten(0, (query.shape[1], -1))
    to_keys, to_values = weight[:, :plain], weight[:, plain:]
    folded = (query[..., :plain].transpose(0, 1) @ to_keys).transpose(0, 1)
    mixed: torch.Tensor = attention(
        query=torch.cat([folded, query[..., plain:]], 2),
        key=torch.cat([latent, rotated], 2),
        **call,
    )
    return (mixed.transpose(0, 1) @ to_values.mT).transpose(0, 1)
