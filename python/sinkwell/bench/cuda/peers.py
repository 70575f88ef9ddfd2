"""PyTorch's flash and cuDNN attention. They only attend, where sinkwell's cache also appends."""

import itertools
from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from ..._gpu import Gpu
from .inputs import Inputs
from .runner import Runner, in_graph

BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
BY_TOKEN, BY_HEAD = "by token", "by head"
GROUPED, FOLDED, REPEATED = "enable_gqa", "group folded", "KV heads repeated"


def settings(gpu: Gpu, inputs: Inputs, peer: str) -> dict[str, Callable[[], Runner]]:
    """Folding a group into the query axis would spoil a causal mask. Repeating costs bandwidth."""
    groups = (GROUPED, FOLDED if inputs.work.queries == 1 else REPEATED)
    return {
        f"{order}, {group}": partial(_runner, gpu, inputs, BACKENDS[peer], order, group)
        for order, group in itertools.product((BY_TOKEN, BY_HEAD), groups)
    }


def _runner(gpu: Gpu, inputs: Inputs, backend: SDPBackend, order: str, group: str) -> Runner:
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

    def attend() -> list[Tensor]:
        # The mask of is_causal starts at the first key. A prefill here has no history.
        with sdpa_kernel(backend):
            outputs = [
                scaled_dot_product_attention(
                    query, key, value, is_causal=work.queries > 1, enable_gqa=group == GROUPED
                )
                for key, value in layers
            ]
        return outputs if group == FOLDED else [out.transpose(1, 2) for out in outputs]

    return in_graph(gpu, attend)
