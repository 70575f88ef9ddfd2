"""Stands in for the modules of FA2 and FA3, each with its own order of arguments."""

import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from torch import Tensor

from .._errors import StateError
from . import _padding
from ._functions import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

_Function = Callable[..., Any]

_ORIGIN = "sinkwell"
_FA2_VERSION = "2.8.3"  # the release whose interface this follows

_OFFSETS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
_FA2 = (
    "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic "
    "return_attn_probs"
)
_FA2_CACHE = (
    "q k_cache v_cache k v rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad "
    "block_table softmax_scale causal window_size softcap rotary_interleaved alibi_slopes "
    "num_splits return_softmax_lse"
)
_FA3 = (
    "softmax_scale causal qv q_descale k_descale v_descale window_size attention_chunk softcap "
    "num_splits pack_gqa deterministic sm_margin return_attn_probs"
)
_FA3_CACHE = (
    "q k_cache v_cache k v qv rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad "
    "page_table cu_seqlens_q cu_seqlens_k_new max_seqlen_q rotary_seqlens q_descale k_descale "
    "v_descale softmax_scale causal window_size attention_chunk softcap rotary_interleaved "
    "scheduler_metadata num_splits pack_gqa sm_margin return_softmax_lse"
)


def install() -> None:
    """Make `import flash_attn` (FA2) and `import flash_attn_interface` (FA3) find sinkwell.

    Call it before the code that imports them. It lasts for this process, and hides an installed
    flash-attn.

    Raises:
        StateError: The real flash-attn is already imported.
    """
    modules = _modules()
    for name in modules:
        present = sys.modules.get(name)
        if present is not None and getattr(present.__spec__, "origin", None) != _ORIGIN:
            raise StateError(f"install: {name} is already imported. Call install() before that.")
    for name, contents in modules.items():
        if sys.modules.get(name) is None:
            parent, _, child = name.rpartition(".")
            module = module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=not parent))
            vars(module).update(contents)
            sys.modules[name] = module
            if parent:
                setattr(sys.modules[parent], child, module)


def _modules() -> dict[str, dict[str, Any]]:
    """Each module's contents, parents first."""
    orders: list[tuple[_Function, str]] = [
        (flash_attn_func, f"q k v {_FA2}"),
        (flash_attn_varlen_func, f"q k v {_OFFSETS} {_FA2} block_table"),
        (flash_attn_with_kvcache, _FA2_CACHE),
        (_flash_attn_qkvpacked_func, f"qkv {_FA2}"),
        (_flash_attn_kvpacked_func, f"q kv {_FA2}"),
        (_flash_attn_varlen_qkvpacked_func, f"qkv cu_seqlens max_seqlen {_FA2}"),
        (_flash_attn_varlen_kvpacked_func, f"q kv {_OFFSETS} {_FA2}"),
    ]
    fa2 = {f.__name__.lstrip("_"): _positional(f, order) for f, order in orders}
    fa3 = {
        "flash_attn_func": _positional(_without_probabilities(flash_attn_func), f"q k v {_FA3}"),
        "flash_attn_varlen_func": _positional(
            _without_probabilities(flash_attn_varlen_func),
            f"q k v {_OFFSETS} seqused_q seqused_k {_FA3}",
        ),
        "flash_attn_with_kvcache": _positional(flash_attn_with_kvcache, _FA3_CACHE),
        "get_scheduler_metadata": _no_scheduler_metadata,
    }
    padding = (_padding.index_first_axis, _padding.pad_input, _padding.unpad_input)
    return {
        "flash_attn": {**fa2, "__version__": _FA2_VERSION},
        "flash_attn.flash_attn_interface": fa2,
        "flash_attn.bert_padding": {function.__name__: function for function in padding},
        "flash_attn_interface": fa3,
        "flash_attn_3": {},
        "flash_attn_3.flash_attn_interface": fa3,
    }


def _positional(function: _Function, order: str) -> _Function:
    names = order.split()

    @functools.wraps(function)
    def ordered(*values: Any, **keywords: Any) -> Any:
        if len(values) > len(names):
            raise TypeError(f"{function.__name__} takes at most {len(names)} positional arguments")
        return function(**dict(zip(names, values, strict=False)), **keywords)

    return ordered


def _without_probabilities(function: _Function) -> _Function:
    """In FA3, `return_attn_probs` gives only (output, lse)."""

    @functools.wraps(function)
    def paired(*, return_attn_probs: bool = False, **keywords: Any) -> Any:
        if return_attn_probs:
            keywords["return_softmax_lse"] = True
        return function(**keywords)

    return paired


def _no_scheduler_metadata(*values: Any, **keywords: Any) -> None:
    """There is no launch to plan, and `scheduler_metadata` has no effect."""


def _flash_attn_qkvpacked_func(qkv: Tensor, **options: Any) -> Any:
    return flash_attn_func(*qkv.unbind(-3), **options)


def _flash_attn_kvpacked_func(q: Tensor, kv: Tensor, **options: Any) -> Any:
    return flash_attn_func(q, *kv.unbind(-3), **options)


def _flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, **options: Any
) -> Any:
    q, k, v = qkv.unbind(-3)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, **options)


def _flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, **options: Any) -> Any:
    k, v = kv.unbind(-3)
    return flash_attn_varlen_func(q, k, v, **options)
