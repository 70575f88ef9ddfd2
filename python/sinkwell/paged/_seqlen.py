"""The lengths of a batch's sequences."""

import torch
from torch import Tensor

from .. import _torch_gpu
from .._errors import ArgumentError, shown
from .._limits import MOST_SEQUENCES, check_count


class Seqlen:
    """How many tokens each sequence brings, and how many it already had.

    Args:
        input_lengths: Each sequence's new tokens.
        cache_lengths: Its earlier tokens.
        cu_seqlen_q: The batch + 1 offsets of the sequences' queries. None gives each one query.
        max_q: A hint with no effect, as is `max_k`.
    """

    def __init__(
        self,
        input_lengths: Tensor,
        cache_lengths: Tensor,
        cu_seqlen_q: Tensor | None = None,
        max_q: int | None = None,
        max_k: int | None = None,
    ) -> None:
        _check_lengths("input_lengths", input_lengths)
        _check_lengths("cache_lengths", cache_lengths)
        batch = len(input_lengths)
        if len(cache_lengths) != batch:
            raise ArgumentError(
                f"Seqlen: cache_lengths has {len(cache_lengths)} sequences, "
                f"but input_lengths has {batch}."
            )
        if cu_seqlen_q is None:
            cu_seqlen_q = torch.arange(batch + 1, dtype=torch.int32, device=input_lengths.device)
            max_q = 1
        else:
            _check_lengths("cu_seqlen_q", cu_seqlen_q)
        if len(cu_seqlen_q) != batch + 1:
            raise ArgumentError(
                f"Seqlen: cu_seqlen_q has {len(cu_seqlen_q)} offsets, "
                f"but {batch} sequences need {batch + 1}."
            )
        ends = (input_lengths + cache_lengths).cumsum(0, dtype=torch.int32)
        self.input_lengths = input_lengths
        self.cache_lengths = cache_lengths
        self.cu_seqlen_q = cu_seqlen_q
        self.cu_seqlen_k = torch.cat([ends.new_zeros(1), ends])
        self.max_q = max_q
        self.max_k = max_k

    def clamp(self, max: object) -> "Seqlen":  # noqa: A002
        """Returns self, as in TGI: `window_size_left` alone limits what a query sees."""
        return self


def _check_lengths(name: str, lengths: Tensor) -> None:
    check_count(f"Seqlen: {name}", lengths, MOST_SEQUENCES + 1)
    if not (
        isinstance(lengths, Tensor)
        and lengths.ndim == 1
        and lengths.dtype in (torch.int32, torch.int64)
        and (_torch_gpu.holds(lengths) or not (lengths < 0).any())  # a GPU checks them in each call
    ):
        raise ArgumentError(
            f"Seqlen: {name} is {shown(lengths)}, but must be an int32 or int64 tensor with one "
            "axis and no negative number."
        )
