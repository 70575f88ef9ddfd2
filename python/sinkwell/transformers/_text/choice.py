"""Which kind of pool a decoder's caches get."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import torch

from ..._errors import StateError
from ..._layer import Layer
from .pool import Pool
from .spread_pool import SpreadPool


def use_pools(decoder: Any, make: Callable[..., Pool] | None) -> None:
    """Has this decoder's caches get their pools from `make`. None is for a rank that has none."""
    decoder._sinkwell_pools = make


def is_split(decoder: Any) -> bool:
    return hasattr(decoder, "_sinkwell_pools")


def require_pools(decoder: Any) -> None:
    if is_split(decoder) and decoder._sinkwell_pools is None:
        raise StateError("SinkwellCache: only rank 0 makes caches. The other ranks call serve().")


def new_pool(
    decoder: Any, layers: list[Layer | None], devices: tuple[torch.device, ...], **limits: Any
) -> Pool:
    own = SpreadPool if len(set(compress(devices, layers))) > 1 else Pool
    make: Callable[..., Pool] = getattr(decoder, "_sinkwell_pools", own)
    return make(layers, devices, **limits)
