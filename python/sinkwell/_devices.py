"""Chooses what hands a call's tensors to the binding.

Each has `export`, `export_written`, `export_floats`, `empty_like`, `stream_of` and `after_call`.
Those for GPUs also have `workspace`.
"""

from typing import Any

import numpy as np

from . import _dpctl, _frameworks, _torch_gpu


def device_of(tensor: Any) -> Any:
    if type(tensor) is np.ndarray:
        return _frameworks
    if _torch_gpu.holds(tensor):
        return _torch_gpu
    return _dpctl.Call(tensor) if _dpctl.holds(tensor) else _frameworks
