"""Tells whether a decoder's weights may have changed, quickly enough to be asked for each token.

The loops over modules and weights are native ones, since a model has hundreds of each.
"""

import ctypes
from functools import partial
from itertools import chain, filterfalse
from operator import attrgetter, is_not, itemgetter
from typing import Any

import torch

from ... import _torch_gpu
from .rope import changing_rope_type, rotaries_of
from .transfers import Download
from .weights import is_adapted, plain_tensors, weights_of

# How many first bytes of each weight are compared. PyTorch does not count writes to `.data`.
FIRST_BYTES = 32
# On a GPU those bytes take several operations for each weight, so one glance in so many sends for
# them. A later one finds them on the host.
GPU_INTERVAL = 16


class Glance:
    """It holds no weight, and so keeps none alive."""

    def __init__(self, decoder: Any) -> None:
        # These rewrite their frequencies in every forward.
        self._changing = list(filter(changing_rope_type, rotaries_of(decoder)))
        weights, self._facts = _survey(decoder, self._changing)
        self._beginnings = [
            (ctypes.c_char * min(FIRST_BYTES, weight.nbytes)).from_address(weight.data_ptr())
            for weight in weights
            if weight.is_cpu and weight.is_contiguous() and weight.numel()
        ]
        self._bytes = b"".join(self._beginnings)
        has_gpu = any(map(_torch_gpu.holds, weights))
        self._on_gpus = _GpuBeginnings(weights) if has_gpu else None

    def is_current(self, decoder: Any) -> bool:
        weights, facts = _survey(decoder, self._changing)
        # The beginnings are read only once the same addresses are known to hold weights still.
        if facts != self._facts or b"".join(self._beginnings) != self._bytes:
            return False
        return self._on_gpus is None or self._on_gpus.seem_unchanged(weights)


class _GpuBeginnings:
    def __init__(self, weights: list[torch.Tensor]) -> None:
        self._first = self._latest = _send_for_beginnings(weights)
        self._glances = 0

    def seem_unchanged(self, weights: list[torch.Tensor]) -> bool:
        self._glances += 1
        if not (self._first.is_ready and self._latest.is_ready):
            return True
        if self._latest.result() != self._first.result():
            return False
        if self._glances >= GPU_INTERVAL:
            self._latest, self._glances = _send_for_beginnings(weights), 0
        return True


def _send_for_beginnings(weights: list[torch.Tensor]) -> Download[bytes]:
    parts: dict[torch.device, list[torch.Tensor]] = {}
    for weight in weights:
        if _torch_gpu.holds(weight) and weight.is_contiguous() and weight.numel():
            first = weight.detach().view(-1)[: FIRST_BYTES // weight.itemsize]
            parts.setdefault(weight.device, []).append(first.view(torch.uint8))
    return Download(
        {device: torch.cat(each) for device, each in parts.items()},
        lambda copies: b"".join(each.numpy().tobytes() for each in copies.values()),
    )


def _survey(decoder: Any, left_out: list[Any]) -> tuple[list[torch.Tensor], list[object]]:
    kinds, tables, level = {type(decoder)}, [], [vars(decoder)]
    while level:
        tables += level
        children = _values("_modules", level)
        kinds.update(map(type, children))
        level = list(map(attrgetter("__dict__"), children))
    for module in left_out:
        tables = list(filter(partial(is_not, vars(module)), tables))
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
