"""Tells whether a decoder's weights may have changed, quickly enough to be asked for each token.

The loops over modules and weights are native ones, since a model has hundreds of each.
"""

import ctypes
from collections.abc import Iterator
from itertools import chain, filterfalse
from operator import attrgetter, itemgetter
from typing import Any

import torch

from ._weights import is_adapted, plain_tensors, weights_of

# How many first bytes of each weight are compared. PyTorch does not count writes to `.data`.
FIRST_BYTES = 32


class Glance:
    """It holds no weight, and so keeps none alive."""

    def __init__(self, decoder: Any) -> None:
        weights, self._facts = _survey(decoder)
        self._beginnings = [
            (ctypes.c_char * min(FIRST_BYTES, weight.nbytes)).from_address(weight.data_ptr())
            for weight in weights
            if weight.is_cpu and weight.is_contiguous() and weight.numel()
        ]
        self._bytes = b"".join(self._beginnings)

    def is_current(self, decoder: Any) -> bool:
        # The beginnings are read only once the same addresses are known to hold weights still.
        return _survey(decoder)[1] == self._facts and b"".join(self._beginnings) == self._bytes


def _survey(decoder: Any) -> tuple[list[torch.Tensor], list[object]]:
    modules, level = [], [decoder]
    while level:
        modules += level
        level = [child for child in _values("_modules", level) if child is not None]
    tensors = chain(_values("_parameters", modules), _values("_buffers", modules))
    weights = [weight for weight in tensors if weight is not None]
    if not set(map(type, weights)) <= {torch.nn.Parameter, torch.Tensor}:
        weights = list(plain_tensors(weights))
    facts: list[object] = [
        list(map(torch.Tensor.data_ptr, weights)),
        list(map(attrgetter("_version"), filterfalse(torch.Tensor.is_inference, weights))),
        decoder.training,
    ]
    if any(map(is_adapted, set(map(type, modules)))):
        active = weights_of(decoder)
        facts += [active.uses, active.call_options]
    return weights, facts


def _values(name: str, modules: list[Any]) -> Iterator[Any]:
    tables = filter(None, map(itemgetter(name), map(vars, modules)))
    return chain.from_iterable(table.values() for table in tables)
