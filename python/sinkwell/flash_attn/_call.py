"""The arguments of every entry point in one form, which is also the operators' schema."""

import re
from typing import NamedTuple

from torch import Tensor

from .._errors import Error

# What sinkwell.borrowed calls the arguments that only it checks.
_BORROWED_NAMES = {
    "query": "q",
    "key": "k",
    "value": "v",
    "value_query": "qv",
    "key_pages": "k_cache",
    "value_pages": "v_cache",
    "key_scales": "k_descale",
    "value_scales": "v_descale",
    "scale": "softmax_scale",
    "chunk": "attention_chunk",
}


class Call(NamedTuple):
    """The fields have the names of `flash_attn_with_kvcache`'s arguments."""

    function: str
    names: str  # "field=name ...", for each field that the caller knows by another name
    q: Tensor
    k_cache: Tensor  # the keys to attend over, whether or not the caller keeps them
    v_cache: Tensor
    k: Tensor | None = None
    v: Tensor | None = None
    qv: Tensor | None = None
    out: Tensor | None = None
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    cu_seqlens_k_new: Tensor | None = None
    seqused_q: Tensor | None = None
    cache_seqlens: Tensor | None = None
    cache_batch_idx: Tensor | None = None
    cache_leftpad: Tensor | None = None
    page_table: Tensor | None = None
    rotary_cos: Tensor | None = None
    rotary_sin: Tensor | None = None
    rotary_seqlens: Tensor | None = None
    q_descale: Tensor | None = None
    k_descale: Tensor | None = None
    v_descale: Tensor | None = None
    alibi_slopes: Tensor | None = None
    sinks: Tensor | None = None
    window_size: Tensor | None = None
    softmax_scale: float | None = None
    softcap: float | None = None
    attention_chunk: int | None = None
    causal: bool = False
    rotary_interleaved: bool = True
    spare_rows: bool = False  # k_cache or page_table may have more rows than there are sequences
    return_lse: bool = False


def reword(call: Call, error: Error) -> None:
    """Puts a refusal into the names of the function that was called."""
    if str(error).startswith("An earlier call"):  # which may have been of another function
        return
    names = dict(pair.split("=") for pair in call.names.split())
    if call.q_descale is not None and "key_scales" in str(error):
        names["k_descale"] = "q_descale * k_descale"

    def rename(word: re.Match[str]) -> str:
        field = _BORROWED_NAMES.get(word[0], word[0])
        return names.get(field, field)

    message = re.sub(r"^\w+: ", "", str(error))
    # A name that is also an English word counts only as the subject of the message.
    error.args = (f"{call.function}: " + re.sub(r"^\w+|\w+_\w+|\bq\b", rename, message),)
