"""Brings the hosts' spellings of an option to one. torch.compile traces all of this.

That of PyTorch 2.6 cannot trace a union of types, so `isinstance` is given tuples.
"""

import operator
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError, shown

_HUGE = 2**62

# These steer a GPU kernel's launch, or pick a kernel, and never change what is computed.
_HINTS = (
    "deterministic",
    "disable_scheduler_metadata",
    "fa_version",
    "max_seqlen_k",
    "max_seqlen_q",
    "min_seqlen_k",
    "num_splits",
    "pack_gqa",
    "scheduler_metadata",
    "seqlen_k_per_split",
    "sm_margin",
    "ver",
)
# Features that sinkwell lacks, each with the value by which a caller leaves it off.
_LACKING = {
    "aux_scalars": None,
    "aux_tensor_leading_dims": None,
    "aux_tensors": None,
    "block_sparse_tensors": None,
    "block_sparse_tensors_bwd": None,
    "cp_rank": 0,
    "cp_tot_seqused_k": None,
    "cp_world_size": 1,
    "dynamic_causal": None,
    "gather_kv_indices": None,
    "mask_mod": None,
    "output_scale": None,
    "rel_bias": None,
    "rel_bias_prep_cache": None,
    "rel_bias_presheared": False,
    "score_mod": None,
    "score_mod_bwd": None,
    "sfk": None,
    "sfq": None,
    "sfv": None,
}


def check_others(function: str, others: Mapping[str, Any]) -> None:
    """Lets tuning hints through, and refuses every other unknown keyword by name."""
    for name, value in others.items():
        if name == "softmax_sink":
            raise ArgumentError(f"{function}: {name} is called sinks here. Pass sinks=... instead.")
        if name in _LACKING:
            if isinstance(value, Tensor) or value != _LACKING[name]:
                raise ArgumentError(
                    f"{function}: {name} is not supported. Leave it at {_LACKING[name]}."
                )
        elif name not in _HINTS:
            raise ArgumentError(f"{function}: there is no argument {name}.")


def refuse_dropout(function: str, dropout_p: float | None) -> None:
    if dropout_p:
        raise ArgumentError(
            f"{function}: dropout_p is {dropout_p}, but sinkwell is for inference and has no "
            "dropout. Pass 0, or put the model in eval mode."
        )


def either(
    function: str, names: tuple[str, ...], first: Any, second: Any, third: Any = None
) -> tuple[Any, str]:
    """The value of an argument that has several names, and "first=used" for `Call.names`."""
    if second is None and third is None:
        return first, ""
    if first is None and third is None:
        return second, f" {names[0]}={names[1]}"
    if first is None and second is None:
        return third, f" {names[0]}={names[2]}"
    given = zip(names, (first, second, third), strict=False)
    both = " and ".join(name for name, value in given if value is not None)
    raise ArgumentError(f"{function}: {both} are the same argument. Pass one.")


def as_tensor(function: str, name: str, value: Any) -> Any:
    """A plain number becomes a tensor with no axes, which stands for every sequence."""
    if isinstance(value, (Integral, torch.SymInt)):
        return torch.full((), _clamped(value), dtype=torch.int64, device="cpu")
    if isinstance(value, Real):
        return torch.full((), float(value), dtype=torch.float32, device="cpu")
    return value


def as_window(function: str, name: str, window_size: Any) -> Tensor | None:
    """As a tensor, since it may come as one, and reading that here would break a graph."""
    if window_size is None or isinstance(window_size, Tensor):
        return window_size
    if isinstance(window_size, (tuple, list)) and len(window_size) == 2:
        sides = [-1 if side is None else _clamped(side) for side in window_size]
        if all(isinstance(side, int) and side < 0 for side in sides):
            return None
        if all(isinstance(side, (Integral, Tensor, torch.SymInt)) for side in sides):
            return torch.tensor(sides, device="cpu")
    raise ArgumentError(
        f"{function}: {name} is {shown(window_size)}, but must be two integers, (left, right)."
    )


def as_float(function: str, name: str, value: Any) -> float | None:
    if value is None:
        return None
    single = isinstance(value, Tensor) and value.numel() == 1
    if not (single or isinstance(value, (Real, torch.SymFloat))):
        raise ArgumentError(f"{function}: {name} is {value!r}, but must be a number.")
    return float(value)


def as_integer(function: str, name: str, value: Any) -> int | None:
    if value is None:
        return None
    if not isinstance(value, (Integral, torch.SymInt)):
        raise ArgumentError(f"{function}: {name} is {value!r}, but must be an integer.")
    return operator.index(_clamped(value))


def _clamped(value: Any) -> Any:
    """An integer too large for 64 bits is past every limit, and stays so."""
    return max(-_HUGE, min(value, _HUGE)) if isinstance(value, int) else value
