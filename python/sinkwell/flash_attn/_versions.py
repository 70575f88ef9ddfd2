"""The modules of FA2, FA3 and FA4, each with its own order of arguments and its own results."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from . import _packed, _padding
from ._combine import flash_attn_combine
from ._fa4 import as_in_fa4
from ._functions import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

_Function = Callable[..., Any]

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
_FA3_PACKED = (
    "qkv softmax_scale causal q_descale k_descale v_descale window_size attention_chunk softcap "
    "deterministic num_heads_q sm_margin return_attn_probs"
)
_FA4 = (
    "softmax_scale causal window_size learnable_sink softcap num_splits pack_gqa deterministic "
    "score_mod score_mod_bwd mask_mod"
)
_FA4_DENSE = (
    f"q k v qv gather_kv_indices {_FA4} aux_tensors aux_scalars block_sparse_tensors "
    "block_sparse_tensors_bwd return_lse"
)
_FA4_VARLEN = (
    f"q k v qv {_OFFSETS} min_seqlen_k seqused_q seqused_k gather_kv_indices page_table {_FA4} "
    "block_sparse_tensors aux_tensors aux_scalars return_lse scheduler_metadata "
    "seqlen_k_per_split disable_scheduler_metadata"
)


def modules() -> dict[str, dict[str, Any]]:
    """Each module's contents, parents first. A version is the release that a module follows."""
    fa2 = _ordered(
        (flash_attn_func, f"q k v {_FA2}"),
        (flash_attn_varlen_func, f"q k v {_OFFSETS} {_FA2} block_table"),
        (flash_attn_with_kvcache, _FA2_CACHE),
        (_packed.flash_attn_qkvpacked_func, f"qkv {_FA2}"),
        (_packed.flash_attn_kvpacked_func, f"q kv {_FA2}"),
        (_packed.flash_attn_varlen_qkvpacked_func, f"qkv cu_seqlens max_seqlen {_FA2}"),
        (_packed.flash_attn_varlen_kvpacked_func, f"q kv {_OFFSETS} {_FA2}"),
    )
    fa3 = _ordered(
        (_without_probabilities(flash_attn_func), f"q k v {_FA3}"),
        (
            _without_probabilities(flash_attn_varlen_func),
            f"q k v {_OFFSETS} seqused_q seqused_k {_FA3}",
        ),
        (_without_probabilities(_packed.flash_attn_qkvpacked_func), _FA3_PACKED),
        (_with_accumulators(flash_attn_with_kvcache), _FA3_CACHE),
    )
    fa4 = _ordered(
        (as_in_fa4(flash_attn_func), _FA4_DENSE), (as_in_fa4(flash_attn_varlen_func), _FA4_VARLEN)
    )
    planning = {"get_scheduler_metadata": _no_scheduler_metadata}
    fa3 |= {**planning, "flash_attn_combine": flash_attn_combine}
    padding = (_padding.index_first_axis, _padding.pad_input, _padding.unpad_input)
    return {
        "flash_attn": {**fa2, "__version__": "2.8.3"},
        "flash_attn.flash_attn_interface": fa2,
        "flash_attn.bert_padding": {function.__name__: function for function in padding},
        "flash_attn_interface": fa3,
        "flash_attn_3": {"__version__": "3.0.0"},
        "flash_attn_3.flash_attn_interface": fa3,
        "flash_attn.cute": {**fa4, "__version__": "4.0.0"},
        "flash_attn.cute.interface": fa4 | planning,
    }


def _ordered(*orders: tuple[_Function, str]) -> dict[str, _Function]:
    return {function.__name__: _positional(function, order) for function, order in orders}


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


def _with_accumulators(function: _Function) -> _Function:
    """FA3 follows the lse with the partial results of its splits, which are empty without any."""

    @functools.wraps(function)
    def extended(**keywords: Any) -> Any:
        result = function(**keywords)
        if isinstance(result, Tensor):
            return result
        out, lse = result
        return out, lse, lse.new_empty(0), lse.new_empty(0)

    return extended


def _no_scheduler_metadata(*values: Any, **keywords: Any) -> None:
    """There is no launch to plan, and `scheduler_metadata` has no effect."""
