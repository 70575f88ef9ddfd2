"""Refuses those keywords of an attention function that would change its result and go unheeded.

A model also hands down whatever its own caller gave it, so an unknown keyword alone means nothing.
One counts if the model's own eager attention has a parameter for it.
"""

import functools
import inspect
import sys
from typing import Any

import torch

from ..._errors import ArgumentError
from .._operators import while_tracing

HONOURED = ("is_causal", "position_bias", "sinks", "sliding_window", "indices")
# These count though eager attention has no parameter for them.
REFUSED = ("output_attentions", "block_indices", "head_mask")


def check_keywords(module: torch.nn.Module, keywords: dict[str, Any]) -> None:
    for name in _unheeded(type(module).__module__):
        if keywords.get(name) is not None and keywords[name] is not False:
            raise ArgumentError(
                f'attn_implementation="sinkwell" does not handle {name}, which '
                f'{type(module).__name__} was given. Use attn_implementation="eager" for that.'
            )


@while_tracing
def _unheeded(source: str) -> tuple[str, ...]:
    return _read_from(source)


@functools.cache
def _read_from(source: str) -> tuple[str, ...]:
    names = list(REFUSED)
    for name, function in getattr(sys.modules.get(source), "__dict__", {}).items():
        if name.endswith("eager_attention_forward"):
            names += inspect.signature(function).parameters
    return tuple(name for name in names if name not in HONOURED)
