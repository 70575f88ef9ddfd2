"""Runs a workload through other hosts' calls, over memory that PyTorch owns."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from .. import flash_attn, paged
from .inputs import Inputs
from .memory import mapped
from .page_table import PageTable
from .runner import Runner, UnsupportedError
from .storage import Storage

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
PAGE = 64


class _Pages(PageTable):
    """A workload's tensors, with its history in pages."""

    def __init__(self, inputs: Inputs, storage: Storage) -> None:
        if storage.key != storage.value or storage.key not in DTYPES:
            raise UnsupportedError(f"timed only in {', '.join(DTYPES)}")
        work = inputs.work
        super().__init__(work.keys, PAGE)
        self.dtype = DTYPES[storage.key]
        self.copies = inputs.copies(work.visible_bytes(storage))
        self.query, self.key, self.value = (
            torch.from_numpy(array).to(self.dtype)
            for array in (inputs.query, inputs.key, inputs.value)
        )
        self.sinks = None if inputs.sinks is None else torch.from_numpy(inputs.sinks)
        self.held = torch.tensor(work.keys, dtype=torch.int32) - work.queries
        self._history = [
            torch.from_numpy(array).to(self.dtype).unflatten(0, (-1, PAGE))
            for array in (inputs.past_key, inputs.past_value)
        ]

    def fresh(self) -> list[Tensor]:
        """A copy of the keys and of the values, as [pages, PAGE, kv_heads, dim]."""
        return [pages[self.contents % len(pages)] for pages in self._history]


def in_small_pages(tensor: Tensor) -> Tensor:
    memory = mapped(tensor.nbytes, "small")
    return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)


def _runner(inputs: Inputs, attend: Callable[[], Tensor]) -> Runner:
    latest: list[Tensor] = []

    def call() -> None:
        latest[:] = [attend()]

    return Runner(call, lambda: latest[0].float().numpy().reshape(inputs.query.shape))


def through_flash_attn(inputs: Inputs, storage: Storage, *, small_pages: bool = False) -> Runner:
    """One sequence has a dense cache, and a batch has a page table."""
    pages, batch = _Pages(inputs, storage), len(inputs.work.keys)
    table = pages.table if batch > 1 else None

    def placed(cache: Tensor) -> Tensor:
        cache = in_small_pages(cache) if small_pages else cache
        return cache if batch > 1 else cache.flatten(0, 1)[None]

    turns = itertools.cycle([[*map(placed, pages.fresh())] for _ in range(pages.copies)])
    q, k, v = (tensor.unflatten(0, (batch, -1)) for tensor in (pages.query, pages.key, pages.value))

    def attend() -> Tensor:
        keys, values = next(turns)
        out: Tensor = flash_attn.flash_attn_with_kvcache(
            q,
            keys,
            values,
            k,
            v,
            cache_seqlens=pages.held,
            page_table=table,
            causal=True,
            sinks=pages.sinks,
        )
        return out

    return _runner(inputs, attend)


def through_paged(inputs: Inputs, storage: Storage) -> Runner:
    """`KVCache.store`, and then `paged_attention` to decode or `attention` to prefill."""
    work = inputs.work
    if work.sinks:
        raise UnsupportedError("TGI's calls take no sinks")
    pages = _Pages(inputs, storage)
    turns = itertools.cycle([_paged_cache(pages) for _ in range(pages.copies)])
    positions = pages.held[:, None].long() + torch.arange(work.queries)
    slots = (pages.table.gather(1, positions // PAGE) * PAGE + positions % PAGE).flatten()
    offsets = torch.arange(len(work.keys) + 1, dtype=torch.int32) * work.queries
    longest, scale = max(work.keys), work.head_dim**-0.5
    seqlen = paged.Seqlen(offsets.diff(), pages.held, offsets, work.queries, longest)
    scales = paged.KVScales(torch.ones(()), torch.ones(()))

    def attend() -> Tensor:
        cache = next(turns)
        cache.store(key=pages.key, value=pages.value, slots=slots, kv_scales=scales)
        if work.queries == 1:
            return paged.paged_attention(
                pages.query, cache, None, scale, pages.table, seqlen, longest, kv_scales=scales
            )
        return paged.attention(
            query=pages.query,
            key=pages.key,
            value=pages.value,
            kv_cache=cache,
            kv_scales=scales,
            seqlen=seqlen,
            block_tables=pages.table,
            softmax_scale=scale,
        )

    return _runner(inputs, attend)


def _paged_cache(pages: _Pages) -> paged.KVCache:
    keys, values = pages.fresh()
    blocks, _, heads, size = keys.shape
    cache = paged.KVCache(
        num_blocks=blocks,
        num_heads=heads,
        head_size=size,
        dtype=pages.dtype,
        device="cpu",
        block_size=PAGE,
        layout="HND",
    )
    cache.key.copy_(keys.transpose(1, 2))
    cache.value.copy_(values.transpose(1, 2))
    return cache
