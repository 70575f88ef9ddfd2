"""PyTorch's scaled_dot_product_attention, after an append into a preallocated cache."""

import itertools
from functools import partial

import torch
from torch.nn.functional import pad, scaled_dot_product_attention

from ..inputs import Floats, Inputs
from ..runner import Runner, Setting, UnsupportedError
from ..storage import Width

DTYPES = {
    Width(32, 32): {"f32": torch.float32},
    Width(16, 16): {"f16": torch.float16, "bf16": torch.bfloat16},
}


class Library:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self.version = str(torch.__version__)

    def settings(self, inputs: Inputs, width: Width) -> dict[str, Setting]:
        if width not in DTYPES:
            raise UnsupportedError("SDPA takes keys and values of one float type")
        return {
            f"{name}, {'group folded' if folded else 'enable_gqa'}": partial(_runner, dtype, folded)
            for name, dtype in DTYPES[width].items()
            for folded in (True, False)
        }


class _Attention:
    """One sequence in one layer. Every view and mask is made beforehand.

    The fused kernel needs values as wide as keys, so values in keys are read as the whole key. It
    has no sink logits, so they are the mask of one more key, whose key and value are zero.
    """

    def __init__(
        self, inputs: Inputs, sequence: int, past: list[torch.Tensor], folded: bool
    ) -> None:
        work, rows, dtype = inputs.work, inputs.rows(sequence), past[0].dtype
        span = work.spans[sequence]
        caches = [pad(tensor[:, :, :span], (0, 0, 0, int(work.sinks))) for tensor in past]
        self.key, self.value = caches[0], caches[-1]
        self.appends = [
            (cache[:, :, span - work.queries : span], _by_head(new[rows], dtype))
            for cache, new in zip(caches, (inputs.key, inputs.value), strict=False)
        ]
        self.query = _by_head(inputs.query[rows], dtype)
        self.mask = _mask(inputs, span, dtype, folded)
        self.grouped = not folded
        if folded:
            self.query = self.query.reshape(1, work.kv_heads, -1, work.head_dim)

    def __call__(self) -> torch.Tensor:
        for place, new in self.appends:
            place.copy_(new)
        return scaled_dot_product_attention(
            self.query, self.key, self.value, self.mask, enable_gqa=self.grouped
        )


def _by_head(array: Floats, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(array).to(dtype, copy=True).transpose(0, 1).contiguous()[None]


def _mask(inputs: Inputs, span: int, dtype: torch.dtype, folded: bool) -> torch.Tensor | None:
    work = inputs.work
    mask = torch.from_numpy(work.mask(span))[None, None]
    if inputs.sinks is not None:
        logits = torch.from_numpy(inputs.sinks).view(1, -1, 1, 1).expand(-1, -1, work.queries, -1)
        mask = torch.cat([mask.expand(-1, work.heads, -1, -1), logits], -1)
        return (mask.reshape(1, work.kv_heads, -1, span + 1) if folded else mask).to(dtype)
    if not mask.any():
        return None
    return (mask.repeat(1, 1, work.heads // work.kv_heads, 1) if folded else mask).to(dtype)


def _runner(dtype: torch.dtype, folded: bool, inputs: Inputs) -> Runner:
    """A batch is a call for each sequence, so that no padding is read."""
    work = inputs.work
    past = [_by_head(array, dtype) for array in inputs.seen_history()]
    past = past[:1] if work.values_in_keys else past
    size = work.layers * sum(work.spans) * sum(tensor[:, :, 0].nbytes for tensor in past)
    sequences = list(range(len(work.keys))) * work.layers
    turns = itertools.cycle(
        [
            [_Attention(inputs, sequence, past, folded) for sequence in sequences]
            for _ in range(inputs.copies(size))
        ]
    )
    results: list[torch.Tensor] = []

    @torch.inference_mode()
    def call() -> None:
        results[:] = [attend() for attend in next(turns)]

    def output() -> Floats:
        shape = (work.heads, work.queries, work.head_dim)
        outs = [out.reshape(shape).transpose(0, 1) for out in results[-len(work.keys) :]]
        return torch.cat(outs)[..., : work.value_dim].float().numpy()

    return Runner(call, output, work.layers)
