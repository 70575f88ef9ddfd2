"""The workloads, and each contender's way to run them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import sinkwell as sw
from sinkwell._layer import StorageName

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Workload:
    """One causal attention call: the last `queries` of `keys` tokens."""

    queries: int
    keys: int
    # Cycle through enough layers that none is still in a processor cache when its turn comes.
    cold: bool
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128

    def kv_bytes(self, storage: StorageName) -> int:
        return 2 * self.keys * self.kv_heads * self.head_dim * DTYPES[storage].itemsize

    def operations(self) -> int:
        visible = self.queries * self.keys - self.queries * (self.queries - 1) // 2
        return 4 * visible * self.heads * self.head_dim


WORKLOADS = {
    "decode-16k": Workload(queries=1, keys=16384, cold=True),
    "prefill": Workload(queries=512, keys=4096, cold=False),
}


class Inputs:
    """Random [tokens, heads, dim] tensors that the storage type holds exactly."""

    def __init__(self, work: Workload, storage: StorageName, cold_bytes: int) -> None:
        generator = torch.Generator().manual_seed(0)

        def random(tokens: int, heads: int) -> torch.Tensor:
            shape = (tokens, heads, work.head_dim)
            return torch.randn(shape, generator=generator).to(DTYPES[storage])

        self.work = work
        self.storage = storage
        self.layers = -(-cold_bytes // work.kv_bytes(storage)) if work.cold else 1
        self.held = work.keys - work.queries
        self.query = random(work.queries, work.heads)
        self.key = random(work.keys, work.kv_heads)
        self.value = random(work.keys, work.kv_heads)


def sinkwell_call(inputs: Inputs) -> Call:
    """A whole step: begin, append, attend, commit, and a rewind that makes it repeatable."""
    work, held = inputs.work, inputs.held
    cache = sw.Cache([sw.Layer(work.kv_heads, work.head_dim, storage=inputs.storage)])
    sequences = [cache.new_sequence() for _ in range(inputs.layers)]
    key, value = inputs.key[:held], inputs.value[:held]
    for sequence in sequences:
        with cache.step({sequence: held}) as step:
            sw.attention(step=step, layer=0, query=key, key=key, value=value)
    turns = itertools.cycle(sequences)
    key, value = inputs.key[held:], inputs.value[held:]

    def call() -> torch.Tensor:
        sequence = next(turns)
        with cache.step({sequence: work.queries}) as step:
            out = sw.attention(step=step, layer=0, query=inputs.query, key=key, value=value)
        sequence.rewind(work.queries)
        return out

    return call


def sdpa_call(inputs: Inputs, dtype: torch.dtype, folded: bool) -> Call:
    """An append into a preallocated cache, and SDPA. All layouts and masks are made beforehand."""
    work, held = inputs.work, inputs.held
    query, key, value = (
        tensor.to(dtype).transpose(0, 1).contiguous()[None]
        for tensor in (inputs.query, inputs.key, inputs.value)
    )
    turns = itertools.cycle([(key.clone(), value.clone()) for _ in range(inputs.layers)])
    mask = None
    if work.queries > 1:
        mask = torch.full((work.queries, work.keys), -torch.inf, dtype=dtype).triu(held + 1)
    if folded:
        query = query.reshape(1, work.kv_heads, -1, work.head_dim)
        mask = None if mask is None else mask.repeat(work.heads // work.kv_heads, 1)

    def call() -> torch.Tensor:
        keys, values = next(turns)
        keys[:, :, held:] = key[:, :, held:]
        values[:, :, held:] = value[:, :, held:]
        out = sdpa(query, keys, values, attn_mask=mask, enable_gqa=not folded)
        return out.reshape(work.heads, work.queries, work.head_dim).transpose(0, 1)

    return call


# PyTorch may use any dtype, float32 included, and fold each group of heads into the query axis.
SDPA_SETTINGS = {
    f"{name}, {'folded' if folded else 'enable_gqa'}": partial(
        sdpa_call, dtype=dtype, folded=folded
    )
    for name, dtype in DTYPES.items()
    for folded in (False, True)
}
