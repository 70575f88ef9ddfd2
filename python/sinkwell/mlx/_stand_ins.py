"""Routes MLX's attention to sinkwell, for the keys that come from one of its caches.

mlx-lm asks a cache for a mask and for all its keys and values, and hands those to
`mx.fast.scaled_dot_product_attention`. sinkwell's caches answer with stand-ins, which that function
is wrapped to recognise. A model that does anything else with one fails, as it is no array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import mlx.core as mx

from .._errors import ArgumentError


class _UseError(ArgumentError, AttributeError):
    """An AttributeError too, so that `hasattr` can still be asked."""


class _StandIn:
    def _refuse(self, *_: object) -> NoReturn:
        raise _UseError(
            f"this model works on its {type(self).__name__.lower()} outside "
            "scaled_dot_product_attention, which sinkwell's caches do not allow. Use mlx-lm's own."
        )

    __getattr__ = __getitem__ = __mlx_array__ = _refuse


@dataclass(eq=False)
class Mask(_StandIn):
    """What the model has asked for. One layer's cache makes it, and others are given it too."""

    # One for each row of a ragged batch, or one for all.
    offsets: tuple[int, ...]
    window_size: int | None


@dataclass(eq=False)
class Values(_StandIn):
    new: mx.array


@dataclass(eq=False)
class Keys(_StandIn):
    new: mx.array
    values: Values
    attend: Callable[..., mx.array]


def attention(
    stock: Callable[..., mx.array], /, q: Any, k: Any, v: Any, **options: Any
) -> mx.array:
    if isinstance(k, Keys) and v is k.values:
        return k.attend(q, k, **options)
    if any(isinstance(each, _StandIn) for each in (k, v, options.get("mask"))):
        raise ArgumentError(
            "attention was given keys, values and a mask that are not all from sinkwell's "
            "caches. Use those for every attention layer, as sinkwell.mlx.make_prompt_cache "
            "does. A model that reads another layer's cache needs mlx-lm's own."
        )
    return stock(q, k, v, **options)
