"""The mask that a model gets. It is eager attention's, but is built only if something reads it.

Models slice, extend and add to their masks, and some attend with code of their own. So only the
numbers that eager attention would get are safe to hand out.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from transformers import masking_utils as stock

from .._model.transfers import on_host

# What these return is known by its code, and holds their argument.
_ALL_OF = stock.and_masks().__code__
_WINDOW = stock.sliding_window_overlay(1).__code__
_BOTH_WAYS = stock.sliding_window_bidirectional_overlay(1).__code__
# What a mask answers without its numbers: its form, and all that torch.compile asks of an input.
_PROPERTIES = (
    *("shape", "ndim", "dtype", "device", "layout", "requires_grad", "grad", "_base"),
    *("is_leaf", "is_sparse", "is_nested", "is_quantized", "is_mkldnn"),
)
_METHODS = (
    *("size", "dim", "is_floating_point", "stride", "storage_offset", "untyped_storage"),
    *("_is_view", "is_conj", "is_neg"),
)
_FORM = (
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(torch.Tensor, name) for name in _METHODS),
)


class Rule(NamedTuple):
    """Which keys the queries see, in the terms of `borrowed.attention`."""

    window: int | None = None
    ahead: int | None = None
    # The column of the keys at which the first query stands.
    offset: int = 0
    # For each row, its first column that is no padding and the one after its last. None is all.
    runs: list[int] | None = None


class RuleMask(torch.Tensor):
    """Stands for a mask that a rule describes. Any use of its numbers builds it.

    From then on the rule is void, because the model may have written to them.
    """

    rule: Rule
    build: Callable[[], torch.Tensor]
    built: torch.Tensor | None

    def numbers(self) -> torch.Tensor:
        if self.built is None:
            self.built = self.build()
        return self.built

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FORM:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        args, kwargs = tree_map_only(cls, cls.numbers, (args, kwargs or {}))
        return func(*args, **kwargs)


def mask_by_name(**arguments: Any) -> torch.Tensor | None:
    """Takes the arguments of transformers' `eager_mask`."""
    build: Callable[..., Any] = partial(stock.eager_mask, **arguments)
    rule = None if torch.compiler.is_compiling() else _rule_of(**arguments)
    if rule is None:
        built: torch.Tensor | None = build()
        return built
    shape = (arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"])
    # Whatever got past `__torch_function__` would read NaN, and not a mask that hides nothing.
    blank = torch.full((), torch.nan, dtype=arguments.get("dtype"), device=arguments.get("device"))
    mask = blank.expand(shape).as_subclass(RuleMask)
    mask.rule, mask.built = rule, None
    mask.build = partial(build, allow_is_bidirectional_skip=False)
    return mask


def _rule_of(
    *,
    batch_size: int,
    kv_length: int,
    q_offset: object = 0,
    kv_offset: object = 0,
    mask_function: Any = stock.causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    **_: Any,
) -> Rule | None:
    """None if there is no such rule, if the caller wants numbers, or if eager would get no mask."""
    # A static cache counts in tensors, which it goes on to change.
    if not (isinstance(q_offset, int) and isinstance(kv_offset, int)):
        return None
    if not (allow_is_causal_skip or allow_is_bidirectional_skip):
        return None
    rule = Rule(offset=q_offset - kv_offset)
    for part in _parts(mask_function):
        code = getattr(part, "__code__", None)
        if part is stock.causal_mask_function:
            rule = rule._replace(ahead=0)
        elif code is _WINDOW and rule.window is None and _held(part) > 0:
            rule = rule._replace(window=_held(part))
        elif code is _BOTH_WAYS and rule.window is rule.ahead is None and _held(part) >= 0:
            rule = rule._replace(window=_held(part) + 1, ahead=_held(part))
        elif part is not stock.bidirectional_mask_function:
            return None
    if attention_mask is not None:
        if attention_mask.ndim != 2 or len(attention_mask) != batch_size:
            return None
        is_token = on_host(attention_mask[:, kv_offset : kv_offset + kv_length]).bool()
        if is_token.shape[1] < kv_length or not is_token.all():
            runs = _runs(is_token)
            return None if runs is None else rule._replace(runs=runs)
    return None if rule.window is rule.ahead is None else rule


def _held(function: Any) -> Any:
    return function.__closure__[0].cell_contents


def _parts(function: Any) -> Iterator[Any]:
    """The conditions that a key must all meet."""
    if getattr(function, "__code__", None) is _ALL_OF:
        for part in _held(function):
            yield from _parts(part)
    else:
        yield function


def _runs(is_token: torch.Tensor) -> list[int] | None:
    """None if some row has padding between its tokens."""
    first = (is_token.cumsum(1) == 0).sum(1, keepdim=True)
    end = first + is_token.sum(1, keepdim=True)
    columns = torch.arange(is_token.shape[1], device=is_token.device)
    is_whole = torch.equal(is_token, (columns >= first) & (columns < end))
    return torch.cat([first, end], 1).flatten().tolist() if is_whole else None
