"""Hands a call to the binding, on any device."""

from collections.abc import Callable
from typing import Any

from .. import _core, _torch_gpu
from .._errors import Error
from .._limits import ALLOCATION_ERRORS, reraise
from ._call import Call, Fields, Q, reword


def check_device() -> None:
    """Raise the ArgumentError of a call that a GPU has refused, if there has been one.

    The next call on a GPU raises it too. This does not wait for the device, so call it after
    something that does, such as reading the results of a graph's replay.
    """
    _core.check_gpus()


def forward(attend: Callable[[Fields, object], Any], fields: Fields) -> Any:
    """The output and any lse, or None if `attend` declines the call."""
    q = fields[Q]
    try:
        results = attend(fields, _torch_gpu.stream_of(q) if _torch_gpu.holds(q) else None)
        if results is None or results[1] is None:
            return results
        out, lse = results
        by_head = lse.view(out.shape[:-1]).transpose(-1, -2)
        return out, lse.new_empty(by_head.shape).copy_(by_head)
    except Error as error:
        reword(Call(*fields), error)
        raise
    except ALLOCATION_ERRORS as error:
        reraise(f"{Call(*fields).function} with q of shape {list(q.shape)}", error)
