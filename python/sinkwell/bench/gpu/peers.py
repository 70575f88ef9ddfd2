"""PyTorch's attention. It only attends, where sinkwell's cache also appends."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from ..._gpu import Gpu
from ..runner import UnsupportedError
from .inputs import Inputs
from .runner import Runner, repeatable

# With None, PyTorch chooses.
BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION, "sdpa": None}
BY_TOKEN, BY_HEAD = "by token", "by head"
GROUPED, FOLDED, REPEATED = "enable_gqa", "group folded", "KV heads repeated"


def settings(gpu: Gpu, inputs: Inputs, peer: str) -> dict[str, Callable[[], Runner]]:
    """Folding a group into the query axis would spoil a causal mask. Repeating costs bandwidth."""
    if inputs.sinks is not None:
        raise UnsupportedError("it has no sinks")
    groups = (GROUPED, FOLDED if inputs.work.queries == 1 else REPEATED)
    return {
        f"{order}, {group}": partial(_runner, gpu, inputs, BACKENDS[peer], order, group)
        for order, group in itertools.product((BY_TOKEN, BY_HEAD), groups)
    }


def _runner(gpu: Gpu, inputs: Inputs, backend: SDPBackend | None, order: str, group: str) -> Runner:
    work = inputs.work

    def laid_out(tensor: Tensor, repeats: int = 1) -> Tensor:
        """A copy, as [sequences, heads, tokens, dim]."""
        if order == BY_HEAD:
            return tensor.transpose(1, 2).repeat_interleave(repeats, 1).contiguous()
        return tensor.repeat_interleave(repeats, 2).transpose(1, 2)

    query = inputs.query
    if group == FOLDED:
        query = query[:, 0].unflatten(1, (work.kv_heads, -1)).transpose(1, 2).contiguous()
    query = laid_out(query)
    repeats = work.heads // work.kv_heads if group == REPEATED else 1
    layers = [
        (laid_out(inputs.key, repeats), laid_out(inputs.value, repeats)) for _ in range(work.layers)
    ]

    # The mask of is_causal starts at the first key, so it serves only where there is no history.
    is_causal = work.queries > 1 and not inputs.held
    mask = (
        None if is_causal or work.queries == 1 else causal_lower_right(work.queries, work.keys[0])
    )

    def attend() -> list[Tensor]:
        with nullcontext() if backend is None else sdpa_kernel(backend):
            outputs = [
                scaled_dot_product_attention(
                    query, key, value, mask, is_causal=is_causal, enable_gqa=group == GROUPED
                )
                for key, value in layers
            ]
        return outputs if group == FOLDED else [out.transpose(1, 2) for out in outputs]

    return repeatable(gpu, attend)
