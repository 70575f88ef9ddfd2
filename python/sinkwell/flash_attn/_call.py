"""The arguments of every entry point in one form, which also gives the operators' schema."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._errors import Error

# What the library calls the arguments.
_LIBRARY_NAMES = {
    "query": "q",
    "key": "k",
    "value": "v",
    "value_query": "qv",
    "key_pages": "k_cache",
    "value_pages": "v_cache",
    "scale": "softmax_scale",
    "chunk": "attention_chunk",
}

# One number stands for every sequence, and for every head.
Counts = Tensor | int | None
Factors = Tensor | float | None
Window = Tensor | Sequence[int | None] | None


class Call(NamedTuple):
    """The fields have the names of `flash_attn_with_kvcache`'s arguments.

    The binding reads them by their place: see python/binding/flash/call.h.
    """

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
    cache_seqlens: Counts = None
    cache_batch_idx: Tensor | None = None
    cache_leftpad: Tensor | None = None
    page_table: Tensor | None = None
    rotary_cos: Tensor | None = None
    rotary_sin: Tensor | None = None
    rotary_seqlens: Counts = None
    q_descale: Factors = None
    k_descale: Factors = None
    v_descale: Factors = None
    alibi_slopes: Tensor | None = None
    sinks: Tensor | None = None
    window_size: Window = None
    softmax_scale: float | None = None
    softcap: float | None = None
    attention_chunk: int | None = None
    causal: bool = False
    rotary_interleaved: bool = True
    spare_rows: bool = False  # k_cache or page_table may have more rows than there are sequences
    return_lse: bool = False


# A Call, or its fields in a plain tuple. Naming them would take a fifth of a short call's time.
Fields = tuple[Any, ...]
Q = Call._fields.index("q")


def reword(call: Call, error: Error) -> None:
    """Puts a refusal into the names of the function that was called."""
    if str(error).startswith("An earlier call"):  # which may have been of another function
        return
    names = dict(pair.split("=") for pair in call.names.split())

    def rename(word: re.Match[str]) -> str:
        field = _LIBRARY_NAMES.get(word[0], word[0])
        return names.get(field, field)

    message = re.sub(r"^\w+: ", "", str(error))
    # A name that is also an English word counts only as the subject of the message.
    error.args = (f"{call.function}: " + re.sub(r"^\w+|\w+_\w+|\bq\b", rename, message),)
