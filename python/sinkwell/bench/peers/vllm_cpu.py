"""The attention kernels of vLLM's CPU build, called as its own back ends call them."""

import importlib
import itertools
import os
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..inputs import Floats, Inputs
from ..page_table import PageTable
from ..runner import Runner, Setting, UnsupportedError
from ..storage import Width

# By its bits, each kind of cache: the type of the new tokens, and vLLM's name for what is stored.
CACHES = {
    32: {"f32": (torch.float32, "auto")},
    16: {"f16": (torch.float16, "auto"), "bf16": (torch.bfloat16, "auto")},
    8: {name: (torch.bfloat16, name) for name in ("fp8_e4m3", "fp8_e5m2")},
}
# The tokens in a block, and whether threads may split a sequence's keys.
SCHEDULES = ((128, True), (128, False), (32, True))
# The only shape of values in keys that it has kernels for, and the block that one of them needs.
LATENT_SHAPE = (1, 576, 512)
LATENT_BLOCK = 16


class Library:
    def __init__(self, threads: int) -> None:
        # It otherwise reports to its maker.
        os.environ["VLLM_NO_USAGE_STATS"] = "1"
        self.version: str = importlib.import_module("vllm").__version__
        # Importing these loads the kernels that suit the build and the processor.
        self._ops: Any = importlib.import_module("vllm._cpu_ops")
        if not hasattr(torch.ops._C, "cpu_attention_with_kv_cache"):
            raise UnsupportedError(
                f"vLLM {self.version} has no CPU attention kernel here. Install its CPU build: "
                "PyPI's is for CUDA"
            )
        self._threads = threads
        torch.set_num_threads(threads)
        # True if the processor has tiles and Linux grants them.
        self._has_tiles = torch.cpu._init_amx()

    def settings(self, inputs: Inputs, width: Width) -> dict[str, Setting]:
        bits = width.key
        if bits != width.value or bits not in CACHES:
            raise UnsupportedError("its CPU cache holds one type: f32, f16, bf16 or fp8")
        if inputs.work.values_in_keys:
            return self._latent_settings(inputs, bits)
        settings: dict[str, Setting] = {}
        for name, (dtype, stored) in CACHES[bits].items():
            for isa, (block, split) in itertools.product(self._isas(dtype, stored), SCHEDULES):
                label = f"{name}, {isa}, blocks of {block}" + ", split" * split
                settings[label] = partial(_paged, self._ops, dtype, stored, isa, block, split)
        return settings

    def _isas(self, dtype: torch.dtype, stored: str) -> list[str]:
        """Each of its kernels that runs here and takes these types."""
        offered = {
            "amx": self._has_tiles and dtype == torch.bfloat16,
            "neon": platform.machine() in ("aarch64", "arm64"),
            "vec": True,
            "vec16": stored == "auto",
        }
        return [isa for isa, runs in offered.items() if runs]

    def _latent_settings(self, inputs: Inputs, bits: int) -> dict[str, Setting]:
        work = inputs.work
        shape = (work.kv_heads, work.head_dim, work.value_dim)
        if shape != LATENT_SHAPE or work.queries > 1 or bits == 8:
            raise UnsupportedError("with values in keys it decodes only 576 and 512, unquantised")
        settings: dict[str, Setting] = {
            f"{name}, CPU MLA": partial(_latent_cpu, self._ops, dtype)
            for name, (dtype, _) in CACHES[bits].items()
        }
        # vLLM picks this one only with AMX, but its build for the bf16 dot runs it without.
        if bits == 16 and hasattr(torch.ops._C, "decode_attention_cpu"):
            for splits in (self._threads, 2 * self._threads, 4 * self._threads):
                label = f"bf16, AMX MLA, {splits} splits"
                settings[label] = partial(_latent_amx, self._ops, splits)
        return settings


class Blocks(PageTable):
    """With the slots of the tokens that are held, and of the new ones."""

    def __init__(self, inputs: Inputs, size: int) -> None:
        work = inputs.work
        super().__init__(work.spans, size)
        self.count = len(self.contents)
        self.lengths = torch.tensor(work.spans, dtype=torch.int32)
        # [sequences, positions]: each token's row in the cache.
        self.slots = (self.table[..., None].long() * size + torch.arange(size)).flatten(1)
        spans = [row[:span] for row, span in zip(self.slots, work.spans, strict=True)]
        self.held = [span[: -work.queries] for span in spans]
        self.new = torch.cat([span[-work.queries :] for span in spans])


def own_tensors(dtype: torch.dtype, *arrays: Floats) -> list[Tensor]:
    """Copies, since its kernels fault on memory that is less aligned than PyTorch's own."""
    return [torch.from_numpy(array).to(dtype, copy=True).contiguous() for array in arrays]


def cycling(
    inputs: Inputs, filled: Tensor, step: Callable[[Tensor], Callable[[], None]], out: Tensor
) -> Runner:
    """`step` makes the call that appends to one copy of the cache, and attends into `out`."""
    work = inputs.work
    token_bytes = filled.nbytes // (len(filled) * filled.shape[-2])
    copies = inputs.copies(work.layers * sum(work.spans) * token_bytes)
    turns = itertools.cycle(
        [[step(filled.clone()) for _ in range(work.layers)] for _ in range(copies)]
    )

    @torch.inference_mode()
    def call() -> None:
        for layer in next(turns):
            layer()

    return Runner(call, lambda: out.float().numpy().copy(), work.layers)


def _paged(
    ops: Any, dtype: torch.dtype, stored: str, isa: str, block: int, split: bool, inputs: Inputs
) -> Runner:
    """The order within a block depends on `isa`, so its own append stores the history too."""
    work, blocks = inputs.work, Blocks(inputs, block)
    query, key, value = own_tensors(dtype, inputs.query, inputs.key, inputs.value)
    out = torch.empty_like(query)
    starts = torch.arange(len(work.keys) + 1, dtype=torch.int32) * work.queries
    window = work.window or -1
    sinks = None if inputs.sinks is None else torch.from_numpy(inputs.sinks)
    append = partial(ops.cpu_attn_reshape_and_cache, isa=isa, kv_cache_dtype=stored)
    schedule = ops.cpu_attn_get_scheduler_metadata(
        num_reqs=len(work.keys),
        num_heads=work.heads,
        num_kv_heads=work.kv_heads,
        head_dim=work.head_dim,
        seq_lens=blocks.lengths,
        dtype=dtype,
        query_start_loc=starts,
        causal=True,
        sliding_window_size=window,
        isa=isa,
        enable_kv_split=split,
        kv_cache_dtype=stored,
    )

    def halves(cache: Tensor) -> tuple[Tensor, ...]:
        """In each block, a head's keys come before its values."""
        return cache.view(blocks.count, work.kv_heads, 2 * block, work.head_dim).chunk(2, 2)

    shape = (blocks.count, work.kv_heads, block, 2 * work.head_dim)
    filled = torch.zeros(shape, dtype=dtype if stored == "auto" else torch.uint8)
    past = own_tensors(dtype, *inputs.seen_history())
    for slots in blocks.held:
        append(*(tensor[: len(slots)] for tensor in past), *halves(filled), slots)

    def step(cache: Tensor) -> Callable[[], None]:
        keys, values = halves(cache)

        def layer() -> None:
            append(key, value, keys, values, blocks.new)
            ops.cpu_attention_with_kv_cache(
                query=query,
                key_cache=keys,
                value_cache=values,
                output=out,
                query_start_loc=starts,
                seq_lens=blocks.lengths,
                scale=work.head_dim**-0.5,
                causal=True,
                alibi_slopes=None,
                sliding_window=window,
                block_table=blocks.table,
                softcap=0.0,
                scheduler_metadata=schedule,
                s_aux=sinks,
                kv_cache_dtype=stored,
            )

        return layer

    return cycling(inputs, filled, step, out)


class _Latent:
    """The tensors of a layer whose values are in its keys. A block is [tokens, channels]."""

    def __init__(self, inputs: Inputs, dtype: torch.dtype) -> None:
        work = inputs.work
        self.blocks = Blocks(inputs, LATENT_BLOCK)
        past, _ = inputs.seen_history()
        self.query, self.key, history = own_tensors(
            dtype, inputs.query, inputs.key[:, 0], past[:, 0]
        )
        self.out = torch.empty(len(self.query), work.heads, work.value_dim, dtype=dtype)
        self.scale = work.head_dim**-0.5
        self.filled = torch.zeros(self.blocks.count, LATENT_BLOCK, work.head_dim, dtype=dtype)
        for slots in self.blocks.held:
            self.filled.flatten(0, 1)[slots] = history[: len(slots)]


def _latent_cpu(ops: Any, dtype: torch.dtype, inputs: Inputs) -> Runner:
    given = _Latent(inputs, dtype)
    blocks = given.blocks

    def step(cache: Tensor) -> Callable[[], None]:
        rows = cache.flatten(0, 1)

        def layer() -> None:
            rows.index_copy_(0, blocks.new, given.key)
            ops.mla_decode_kvcache_cpu(
                given.out, given.query, cache, given.scale, blocks.table, blocks.lengths
            )

        return layer

    return cycling(inputs, given.filled, step, given.out)


def _latent_amx(ops: Any, splits: int, inputs: Inputs) -> Runner:
    work, given = inputs.work, _Latent(inputs, torch.bfloat16)
    blocks, sequences = given.blocks, torch.arange(len(work.keys))
    lengths = blocks.lengths.long()
    latent, rotary = given.key.tensor_split([work.value_dim], 1)
    partial_sums = torch.zeros(len(sequences), work.heads, splits, work.value_dim + 1)

    def step(cache: Tensor) -> Callable[[], None]:
        keys = cache.view(-1, 1, work.head_dim)
        values = keys[..., : work.value_dim]

        def layer() -> None:
            ops.amx_mla_concat_and_cache(latent, rotary, cache, blocks.new)
            ops.cpu_mla_decode(
                query=given.query,
                k_buffer=keys,
                v_buffer=values,
                output=given.out,
                key=None,
                value=None,
                loc=None,
                attn_logits=partial_sums,
                req_to_token=blocks.slots,
                req_pool_indices=sequences,
                seq_lens=lengths,
                sm_scale=given.scale,
                logit_cap=0.0,
                is_cross_attn=False,
                sliding_window_size=0,
                encoder_lens=None,
                sinks=None,
            )

        return layer

    return cycling(inputs, given.filled, step, given.out)
