"""Notes which masks a model asks for, and gives it an empty tensor that names each."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from transformers import AttentionMaskInterface

from .._context import seen_chunk, with_attention

# The name of the attention under which masks are noted.
NOTED = "sinkwell_noted"

_Result = TypeVar("_Result")
_noted: ContextVar[list["Mask"]] = ContextVar("noted")


@dataclass(frozen=True, eq=False)
class Mask:
    """transformers' function of a row, a head, a query and a key."""

    function: Callable[..., torch.Tensor]
    device: Any

    def sees(self, queries: Any, keys: Any, row: int = 0) -> torch.Tensor:
        """On the host, for each pair of columns."""
        indices = (torch.as_tensor(each, device=self.device) for each in (row, 0, queries, keys))
        return self.function(*torch.broadcast_tensors(*indices)).cpu()


def noting_masks(config: Any, call: Callable[[], _Result]) -> _Result:
    """Inside `call`, `mask_named_by` answers."""

    def run() -> _Result:
        _noted.set([])
        return call()

    return with_attention(config, NOTED, run)


def masks_so_far() -> list[Mask]:
    return _noted.get()


def mask_named_by(name: object) -> Mask | None:
    """None for a mask that the model has made or changed itself."""
    is_name = isinstance(name, torch.Tensor) and name.shape[:-1] == (1, 1, 0)
    return _noted.get()[name.shape[-1] - 2] if is_name else None  # type: ignore[attr-defined]


def _note(mask_function: Any, device: Any = None, **_: Any) -> torch.Tensor | None:
    masks = _noted.get()
    masks.append(Mask(mask_function, device))
    if (chunk := seen_chunk()) and chunk.spells_out:
        return None
    # Unlike an attribute, a shape survives the move to another device.
    return torch.empty((1, 1, 0, len(masks) + 1), dtype=torch.bool, device=device)


AttentionMaskInterface.register(NOTED, _note)
