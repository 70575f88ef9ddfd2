"""The conventions of hosts that the device has to know. Keys are 0, so an output is a mean."""

import plain
import pytest
import torch

import sinkwell as sw
from sinkwell import paged
from sinkwell.flash_attn import check_device, flash_attn_varlen_func, flash_attn_with_kvcache


def heads(numbers, device):
    """Each number as one head of 64 equal channels."""
    numbers = torch.as_tensor(numbers, dtype=torch.float16, device=device)
    return numbers[..., None, None].repeat_interleave(64, -1)


def numbers_of(tensor):
    return tensor[..., 0].flatten().tolist()


@pytest.mark.parametrize("pages", [False, True])
def test_only_real_rows_and_the_first_empty_one_append(device, pages):
    v_cache = heads([[1, 1, 1, 1]] * 2, device)
    v = heads(range(9), device)
    rows = plain.ints([-1, 1, -1, 1, 0, 99]).to(device)
    out = flash_attn_with_kvcache(
        heads([[0]] * 6, device),
        v_cache * 0,
        v_cache,
        v * 0,
        v,
        cu_seqlens_k_new=plain.ints([1, 1, 3, 4, 6, 7, 9]).to(device),
        cache_seqlens=plain.ints([0, 0, -1, 0, 1, -2]).to(device),
        **{"page_table": rows[:, None]} if pages else {"cache_batch_idx": rows},
    )
    assert numbers_of(out) == [0, 1.5, 0, 0, 3.5, 0]
    assert numbers_of(v_cache) == [1, 6, 1, 1, 1, 2, 1, 1]
    check_device()


def test_rows_without_queries_or_keys_may_have_any_length_and_pages(device):
    v = heads([[0, 1, 2, 3], [4, 5, 6, 7]], device)
    out = flash_attn_varlen_func(
        heads([0] * 3, device),
        v * 0,
        v,
        plain.offsets([1, 1, 1, 0, 0]).to(device),
        seqused_k=plain.ints([3, -1, 0, 2, 1000]).to(device),
        block_table=plain.ints([[1], [0], [-1], [-1], [0]]).to(device),
    )
    assert numbers_of(out) == [5, 0, 0]
    check_device()


def test_the_slot_of_padding_takes_its_first_token_and_no_other_slot_may_repeat(device):
    cache = paged.KVCache(
        num_blocks=1, num_heads=1, head_size=64, dtype=torch.float16, device=device, block_size=4
    )
    scales = paged.KVScales(torch.ones(1), torch.ones(1))

    def store(slots):
        tokens, slots = heads(range(len(slots)), device), plain.ints(slots).to(device)
        cache.store(key=tokens, value=tokens, slots=slots, kv_scales=scales)
        return numbers_of(cache.value)

    assert store([-1] * 33 + [2] + [0] * 40 + [3]) == [34, 0, 33, 74]
    check_device()
    assert store([1, 1, 2, 2]) == [34, 0, 33, 74]
    with pytest.raises(sw.ArgumentError, match="only one slot may repeat"):
        check_device()


def test_fp8_rotary_tables_and_a_flat_out(device):
    q, k, v = torch.randn(3, 2, 3, 1, 64).to(device, plain.FP8[0])
    narrow = {name: x.to(device) for name, x in plain.tables(4, 16, plain.FP8[0]).items()}

    def append(rotary, **options):
        caches = torch.zeros(2, 2, 4, 1, 64, dtype=q.dtype, device=device)
        return flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=1, **rotary, **options)

    out = append(narrow, out=torch.empty(6, 1, 64, dtype=torch.bfloat16, device=device))
    wanted = append({name: x.float() for name, x in narrow.items()})
    assert plain.same_bits(out, wanted.flatten(0, 1))
