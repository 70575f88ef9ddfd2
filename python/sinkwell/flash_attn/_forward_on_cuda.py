"""Turns a call on CUDA tensors into one call of the binding, with the lengths left unread."""

import torch
from torch import Tensor

from .. import _core, _cuda
from .._autograd import note_overwrite
from .._errors import ArgumentError, DeviceError
from ._call import Call
from ._lengths import check_factors
from ._rows import finish, out_rows, pages_of, read_rule, rows_of, widened
from ._shapes import check_tensors

_OFFSETS = ("cu_seqlens_q", "cu_seqlens_k", "cu_seqlens_k_new")
_COUNTS = ("seqused_q", "cache_seqlens", "cache_batch_idx", "cache_leftpad", "rotary_seqlens")


def check_device() -> None:
    """Raise the ArgumentError of a call that a CUDA device has refused, if there has been one.

    The next call on CUDA tensors raises it too. This does not wait for the device, so call it after
    something that does, such as reading the results of a graph's replay.
    """
    _core.check_cuda()


def forward_on_cuda(call: Call) -> tuple[Tensor, Tensor]:
    check_tensors(call)
    if call.qv is not None:
        raise ArgumentError("qv is not supported on cuda.")
    if call.window_size is not None and not call.window_size.is_cpu:
        raise DeviceError("window_size is on the device. Pass two integers.")
    batch = _count_sequences(call)
    query = widened(rows_of(call.q))
    # Rows of no sequence are 0, with an lse of -inf, and only the device knows which they are.
    gaps = call.cu_seqlens_q is not None or call.seqused_q is not None
    if call.out is not None:
        out = out_rows(call, call.out)
        note_overwrite("out", out)
    else:
        out = query.new_zeros(query.shape) if gaps else query.new_empty(query.shape)
    lse = None
    if call.return_lse:
        lse = query.new_full(query.shape[:2], -torch.inf, dtype=torch.float32)
    if call.k is not None:
        note_overwrite("k_cache", call.k_cache)
        note_overwrite("v_cache", call.v_cache)

    tensors = {
        "query": query,
        "key_pages": pages_of(call.k_cache),
        "value_pages": pages_of(call.v_cache),
        "out": out,
        "lse": lse,
        "key": None if call.k is None else rows_of(call.k),
        "value": None if call.v is None else rows_of(call.v),
        "rotary_cos": None if call.rotary_cos is None else widened(call.rotary_cos),
        "rotary_sin": None if call.rotary_sin is None else widened(call.rotary_sin),
        "alibi_slopes": _factors(call, "alibi_slopes", batch, query.shape[1]),
    }
    for name in ("q_descale", "k_descale", "v_descale"):
        tensors[name] = _factors(call, name, batch, call.k_cache.shape[-2])
    integers = {name: getattr(call, name) for name in _OFFSETS}
    integers |= {name: _counts(call, name, batch) for name in _COUNTS}
    if call.rotary_cos is None:
        integers["rotary_seqlens"] = None
    _core.attend_on_cuda(
        {
            **{name: _cuda.export(name, tensor) for name, tensor in tensors.items()},
            **{name: _cuda.export_integers(name, tensor) for name, tensor in integers.items()},
            **read_rule(call)._asdict(),
            **_cuda.launch_fields(query),
            "batch": batch,
            "page_table": _cuda.export_integers("page_table", call.page_table, 2),
            "rotary_interleaved": call.rotary_interleaved,
            "scale": call.softmax_scale,
            "sinks": _cuda.export_floats("sinks", call.sinks),
        }
    )
    return finish(call, out, lse)


def _count_sequences(call: Call) -> int:
    batch = len(call.q) if call.cu_seqlens_q is None else max(call.cu_seqlens_q.numel() - 1, 0)
    if call.k is not None and call.k.ndim == 4 and len(call.k) != batch:
        raise ArgumentError(f"k has {len(call.k)} sequences, but q has {batch}.")
    name, rows = "k_cache", call.k_cache
    if call.page_table is not None:
        name, rows = "page_table", call.page_table
    elif call.cu_seqlens_k is not None:
        return batch
    if rows.ndim > 0 and len(rows) > batch and call.cache_batch_idx is None and not call.spare_rows:
        raise ArgumentError(f"{name} has {len(rows)} rows, but q has {batch} sequences.")
    return batch


def _beside(query: Tensor, tensor: Tensor) -> Tensor:
    """A plain number arrives as a tensor on the CPU. Filling, unlike copying, can be captured."""
    if tensor.is_cpu and tensor.ndim == 0:
        return query.new_full((), tensor.item(), dtype=tensor.dtype)
    return tensor


def _counts(call: Call, name: str, batch: int) -> Tensor | None:
    tensor: Tensor | None = getattr(call, name)
    return tensor if tensor is None or tensor.ndim else _beside(call.q, tensor).expand(batch)


def _factors(call: Call, name: str, batch: int, heads: int) -> Tensor | None:
    if (tensor := getattr(call, name)) is None:
        return None
    check_factors(name, tensor, batch, heads)
    factors = _beside(call.q, tensor).float()
    return (factors.reshape(()) if factors.numel() == 1 else factors).expand(batch, heads)
