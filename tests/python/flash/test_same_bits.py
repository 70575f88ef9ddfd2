"""A token's output does not depend on how its keys arrive, where they lie, or on the threads."""

import math

import pytest
import torch

import sinkwell as sw
from flash.plain import ints, offsets, same_bits, tables
from sinkwell.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

TOKENS = 1100  # more than one segment, so threads can split a row's keys
RULES = {
    "causal": {},
    "window": {"window_size": (90, 0), "softcap": 20.0, "sinks": torch.tensor([0.0, 1, -1, 2])},
    "chunk": {"attention_chunk": 300, "alibi_slopes": torch.tensor([0.5, 0.1, 0.01, 0.001])},
}
DTYPES = {
    "f32": (torch.float32, torch.float32),
    "f16": (torch.float16, torch.float16),
    "bf16": (torch.bfloat16, torch.bfloat16),
    "fp8": (torch.bfloat16, torch.float8_e4m3fn),
}


def tokens(dtype):
    return [torch.randn(1, TOKENS, heads, 40).to(dtype) for heads in (4, 2, 2)]


def stream(q, k, v, stored, options, *, chunks=(TOKENS,), page_size=None, pad=0, threads=1):
    sw.set_threads(threads)
    shape, table = (1, pad + TOKENS), None
    if page_size:
        pages = math.ceil((pad + TOKENS) / page_size)
        shape, table = (pages, page_size), torch.randperm(pages).int()[None]
    k_cache, v_cache = torch.full((2, *shape, 2, 40), math.nan).to(stored)
    outs, lses, done = [], [], 0
    for chunk in zip(*(x.split(list(chunks), 1) for x in (q, k, v)), strict=True):
        out, lse = flash_attn_with_kvcache(
            chunk[0],
            k_cache,
            v_cache,
            *chunk[1:],
            cache_seqlens=pad + done,
            cache_leftpad=ints([pad]),
            rotary_seqlens=ints([done]),
            page_table=table,
            causal=True,
            return_softmax_lse=True,
            **options,
        )
        outs.append(out)
        lses.append(lse)
        done += out.shape[1]
    return torch.cat(outs, 1), torch.cat(lses, 2)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtypes", DTYPES)
def test_chunks_pages_padding_and_threads(dtypes, rule):
    dtype, stored = DTYPES[dtypes]
    options = RULES[rule] | tables(TOKENS, 13, dtype) | {"rotary_interleaved": rule == "window"}
    if dtypes == "fp8":
        options |= {"k_descale": 0.37, "v_descale": 1.9}
    inputs = tokens(dtype)
    whole = stream(*inputs, stored, options)
    uneven = (1, 1, 5, 57, 333, 3, 620, 7, *[1] * 10, 63)
    for variant in (
        {"chunks": uneven},
        {"chunks": uneven, "threads": 3, "page_size": 7, "pad": 19},
        {"page_size": 1},
        {"page_size": 256, "threads": 2},
        {"pad": 70},
    ):
        out, lse = stream(*inputs, stored, options, **variant)
        assert same_bits(out, whole[0]), variant
        assert same_bits(lse, whole[1]), variant


@pytest.mark.parametrize("rule", RULES)
def test_the_three_functions_and_any_neighbours(rule):
    q, k, v = tokens(torch.bfloat16)
    options = RULES[rule] | {"causal": True}
    alone = flash_attn_func(q, k, v, **options)
    assert same_bits(stream(q, k, v, q.dtype, RULES[rule])[0], alone)

    packed = [torch.cat([torch.full_like(x[0, :13], math.nan), x[0], x[0, :5]]) for x in (q, k, v)]
    edges = offsets([13, TOKENS, 5])
    among = flash_attn_varlen_func(*packed, edges, edges, TOKENS, TOKENS, **options)
    assert same_bits(among[13:-5], alone[0])
    assert same_bits(among[-5:], alone[0, :5])
