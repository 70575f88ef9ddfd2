"""Carries the keywords of a decoder's `forward` into an operator, which has a fixed schema."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from .._chunks.inputs import FIXED, HANDED_DOWN, PER_TOKEN, PLACES, WANTED
from .._model.parts import CACHE_ARGUMENTS

# The head's `logits_to_keep`, when the cache has yet to prepare the call.
UNPREPARED = "sinkwell_logits_to_keep"
# Each of these says how many last columns are wanted, unless it is 0.
COUNTS = ("logits_to_keep", WANTED, UNPREPARED)
FLAGS = (*FIXED, "output_hidden_states", "output_router_logits")
TENSORS = (*PER_TOKEN, *PLACES)
LEFT_BEHIND = (*HANDED_DOWN, *CACHE_ARGUMENTS, "return_dict")


class Packed(NamedTuple):
    # Those of the tensors and then those of the numbers, with spaces between.
    names: str
    tensors: list[Tensor]
    numbers: list[int]


def packed(arguments: dict[str, Any]) -> Packed | None:
    """None if some argument cannot be carried."""
    tensors, numbers = {}, {}
    for name, value in arguments.items():
        if name in TENSORS and isinstance(value, Tensor):
            tensors[name] = value
        elif name in FLAGS and isinstance(value, bool):
            numbers[name] = int(value)
        elif name in COUNTS and isinstance(value, int):
            numbers[name] = value
        elif not (value is None or name in LEFT_BEHIND or _is_nothing(name, value)):
            return None
    return Packed(" ".join([*tensors, *numbers]), list(tensors.values()), list(numbers.values()))


def unpacked(names: str, tensors: list[Tensor], numbers: list[int]) -> dict[str, Any]:
    pairs = zip(names.split(), [*tensors, *numbers], strict=True)
    return {name: bool(value) if name in FLAGS else value for name, value in pairs}


def tokens_of(arguments: dict[str, Any]) -> Tensor | None:
    """The ids or the embeddings, if they are of a form that says what the output's is."""
    ids, embeddings = arguments.get("input_ids"), arguments.get("inputs_embeds")
    tokens, axes = (embeddings, 3) if ids is None else (ids, 2)
    return tokens if isinstance(tokens, Tensor) and tokens.ndim == axes else None


def _is_nothing(name: str, value: object) -> bool:
    return name == "mm_encoder_outputs" and isinstance(value, Mapping) and not any(value.values())
