"""The PyTorch operators, through which a call goes if anything traces or watches it.

All checks of shapes and values run inside them, so compiled code gets the same refusals.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch._C._autograd import _profiler_enabled
from torch.compiler import is_compiling
from torch.overrides import has_torch_function_unary

from .. import _core
from .._errors import ArgumentError, DeviceError, Error
from .._forward_only import forward_only
from .._torch_gpu import GPU_KINDS
from ._call import Call, Counts, Factors, Fields, Q, Window, reword
from ._forward import forward
from ._inductor import lower_storage_offsets
from ._options import as_float, as_integer, as_tensor, as_window
from ._shapes import lse_shape, output_dtype, output_shape

# For each type of a field, its type in the schema, and what brings a caller's value to that.
_SCHEMA: dict[Any, tuple[str, Any]] = {
    str: ("str", None),
    bool: ("bool", None),
    int | None: ("SymInt?", as_integer),
    float | None: ("float?", as_float),
    Tensor: ("Tensor", None),
    Tensor | None: ("Tensor?", None),
    Counts: ("Tensor?", as_tensor),
    Factors: ("Tensor?", as_tensor),
    Window: ("Tensor?", as_window),
}
_FIELDS = tuple((field, *_SCHEMA[kind]) for field, kind in Call.__annotations__.items())

# Library.define costs a fraction of torch.library.custom_op on each call.
_library = torch.library.Library("sinkwell", "FRAGMENT")


def _kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    """Returns (output, lse). Each is empty if it went into `out`, or was not asked for."""
    call = Call(*arguments)
    out, lse = forward(_core.attend_flash, call)
    return (
        out if call.out is None else out.new_empty(0),
        lse if call.return_lse else out.new_empty(0, dtype=torch.float32),
    )


def _fake_kernel(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call(*arguments)
    written = (call.k_cache, call.v_cache, call.out)
    if any(t is not None and isinstance(t.storage_offset(), torch.SymInt) for t in written):
        lower_storage_offsets()
    return (
        call.q.new_empty(output_shape(call) if call.out is None else 0, dtype=output_dtype(call)),
        call.q.new_empty(lse_shape(call) if call.return_lse else 0, dtype=torch.float32),
    )


def _define(name: str, written: tuple[str, ...]) -> Any:
    arguments = ", ".join(
        f"{kind.replace('Tensor', f'Tensor({field}!)') if field in written else kind} {field}"
        for field, kind, _ in _FIELDS
    )
    _library.define(f"{name}({arguments}) -> (Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag])
    for kind in ("cpu", *GPU_KINDS):
        _library.impl(name, _kernel, kind.upper())
    torch.library.register_fake(f"sinkwell::{name}", _fake_kernel, lib=_library)
    return getattr(torch.ops.sinkwell, name).default


# Two, so that a compiler never copies, or orders its work around, a cache that is only read.
_attend = _define("flash_attn", written=("out",))
_append_and_attend = _define("flash_attn_append", written=("out", "k_cache", "v_cache"))


def run(fields: Fields) -> tuple[Tensor, Tensor]:
    """The output, and the lse if it is asked for."""
    # The dispatcher costs more than a short decode, so a call that nothing watches goes round it.
    if not (
        is_compiling()
        or _len_torch_dispatch_stack()
        or has_torch_function_unary(fields[Q])
        or _profiler_enabled()
        or _is_tracing()
    ):
        results: tuple[Tensor, Tensor] | None = forward(_core.attend_flash_if_plain, fields)
        if results is not None:
            return results
    return _dispatch(Call(*fields))


def _dispatch(call: Call) -> tuple[Tensor, Tensor]:
    arguments: list[Any] = list(call)
    followed = []
    for index, (field, kind, convert) in enumerate(_FIELDS):
        if convert is not None:
            arguments[index] = convert(call.function, field, arguments[index])
        tensor = arguments[index]
        if "Tensor" not in kind or (tensor is None and kind == "Tensor?"):
            continue
        if not (
            isinstance(tensor, Tensor)
            and _in_reach(call, tensor)
            and tensor.layout == torch.strided
        ):
            raise _not_a_plain_tensor(call, field, tensor)
        if tensor.requires_grad:
            if field == "out":
                raise ArgumentError(
                    f"{call.function}: out requires a gradient. Pass out.detach(), or no out."
                )
            followed.append(tensor)
            arguments[index] = tensor.detach()

    out, lse = (_attend if call.k is None else _append_and_attend)(*arguments)
    if call.out is not None:
        out = call.out
    if followed and torch.is_grad_enabled():
        tied, lse = forward_only(out, followed), forward_only(lse, followed)
        out = tied if call.out is None else out.copy_(tied)
    return out, lse


def _in_reach(call: Call, tensor: Tensor) -> bool:
    """A call on a GPU has its plain numbers on the CPU, and looks more closely later."""
    kind = tensor.device.type
    return kind == "cpu" or (kind in GPU_KINDS and kind == call.q.device.type)


def _not_a_plain_tensor(call: Call, field: str, value: object) -> Error:
    error: Error
    if not isinstance(value, Tensor):
        error = ArgumentError(f"{field} is a {type(value).__name__}, but must be a PyTorch tensor.")
    elif not _in_reach(call, value):
        error = DeviceError(f"{field} is on {value.device}. Move it to the cpu, or all to one GPU.")
    else:
        error = ArgumentError(f"{field} is {value.layout}. Pass a dense copy.")
    reword(call, error)
    return error
