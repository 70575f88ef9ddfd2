"""Follows a model that computes attention itself, as softmax(scale * q @ k.mT) @ v.

Its cache hands it stand-ins for keys and values, which compute nothing but shapes. The product with
the values is then one call of sinkwell's attention. Any other use of a stand-in is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch

from ..._errors import StateError

_RESHAPES = ("view", "reshape", "transpose", "permute", "contiguous")
_CASTS = ("to", "type", "type_as", "float", "dropout")
_PRODUCTS = ("matmul", "bmm", "__matmul__")


@dataclass(frozen=True, eq=False)
class StandIn:
    role: Literal["keys", "values", "scores", "weights"]
    # On the meta device.
    form: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    attend: Callable[..., tuple[torch.Tensor, None]]
    query: Any = None
    scale: float = 1.0

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device"):
            return getattr(self.key, name)
        if name in ("shape", "size", "ndim", "dim"):
            return getattr(self.form, name)
        if name.startswith("__"):
            raise AttributeError(name)
        return partial(self._apply, name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "an operation")
        if isinstance(args[0], cls):
            return args[0]._apply(name, *args[1:], **kwargs or {})
        if name in _PRODUCTS and args[1].role == "keys":
            query, keys = args
            form = query.new_empty((*query.shape[:-1], keys.shape[-1]), device="meta")
            return replace(keys, role="scores", form=form, query=query)
        raise _refusal(name)

    def _apply(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in _RESHAPES:
            return replace(self, form=getattr(self.form, name)(*args, **kwargs))
        if name == "dropout" and kwargs.get("training") and kwargs.get("p"):
            raise StateError("sinkwell has no attention dropout. Call model.eval().")
        if name in _CASTS:
            return self
        if name == "softmax" and self.role == "scores":
            return replace(self, role="weights")
        if (
            name in _PRODUCTS
            and self.role == "weights"
            and getattr(args[0], "role", "") == "values"
        ):
            rows, _, _, dim = self.key.shape
            query = self.query.reshape(rows, -1, self.query.shape[-2], dim).to(self.key.dtype)
            out, _ = self.attend(None, query, self.key, self.value, None, scaling=self.scale)
            return out.transpose(1, 2).reshape(*self.query.shape[:-1], -1)
        raise _refusal(name)

    def __matmul__(self, other: Any) -> Any:
        return self._apply("matmul", other)

    def __mul__(self, factor: Any) -> "StandIn":
        if self.role != "scores" or torch.as_tensor(factor).numel() != 1:
            raise _refusal("a product with a tensor")
        return replace(self, scale=self.scale * float(factor))

    def __truediv__(self, divisor: Any) -> "StandIn":
        return self.__mul__(1 / divisor)

    def __add__(self, mask: object) -> "StandIn":
        if mask is not None:
            raise _refusal("a bias")
        return self

    def __getitem__(self, _: object) -> None:
        raise _refusal("an index")


def stand_ins(key: torch.Tensor, value: torch.Tensor, attend: Any) -> tuple[Any, Any]:
    keys = StandIn("keys", torch.empty_like(key, device="meta").contiguous(), key, value, attend)
    return keys, replace(keys, role="values", form=value.new_empty(value.shape, device="meta"))


def _refusal(what: str) -> StateError:
    return StateError(f"It attends with code of its own, which applies {what} to keys or scores.")
