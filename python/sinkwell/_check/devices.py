"""Brings arrays to the device that is checked, and back."""

from typing import Any, Protocol

import numpy as np

from .cases import DType
from .tokens import Floats


class Device(Protocol):
    # As `Cache` takes it.
    name: str
    dtypes: tuple[DType, ...]

    def put(self, array: Floats, dtype: DType) -> Any: ...
    def get(self, tensor: Any) -> Floats: ...


class InNumPy:
    name = "cpu"
    dtypes: tuple[DType, ...] = ("f32", "f16")

    def put(self, array: Floats, dtype: DType) -> Any:
        return array.astype(np.float16) if dtype == "f16" else array

    def get(self, tensor: Any) -> Floats:
        return np.asarray(tensor, np.float32)


class InPyTorch:
    dtypes: tuple[DType, ...] = ("f32", "f16", "bf16")

    def __init__(self, name: str, tensors: object) -> None:
        """`tensors` is PyTorch's name for the device."""
        self.name = name
        self._tensors: Any = tensors

    def put(self, array: Floats, dtype: DType) -> Any:
        import torch

        types = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
        return torch.from_numpy(array).to(self._tensors).to(types[dtype])

    def get(self, tensor: Any) -> Floats:
        return np.asarray(tensor.float().cpu())
