"""Tells whether a decoder's weights may have changed, quickly enough to be asked for each token.

The loops over modules and weights are native ones, since a model has hundreds of each.
"""

import ctypes
from functools import partial
from itertools import chain, filterfalse
from operator import attrgetter, is_not, itemgetter
from typing import Any

import torch

from .weights import is_adapted, plain_tensors, weights_of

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
    kinds, tables, level = {type(decoder)}, [], [vars(decoder)]
    while level:
        tables += level
        children = _values("_modules", level)
        kinds.update(map(type, children))
        level = list(map(attrgetter("__dict__"), children))
    weights = _values("_parameters", tables) + _values("_buffers", tables)
    if not set(map(type, weights)) <= {torch.nn.Parameter, torch.Tensor}:
        weights = list(plain_tensors(weights))
    facts: list[object] = [
        list(map(torch.Tensor.data_ptr, weights)),
        list(map(attrgetter("_version"), filterfalse(torch.Tensor.is_inference, weights))),
        decoder.training,
    ]
    if any(map(is_adapted, kinds)):
        active = weights_of(decoder)
        facts += [active.uses, active.call_options]
    return weights, facts


def _values(name: str, modules: list[dict[str, Any]]) -> list[Any]:
    """All but None from one table of each module, given the modules' attributes."""
    tables = filter(None, map(itemgetter(name), modules))
    return list(filter(partial(is_not, None), chain.from_iterable(map(dict.values, tables))))
