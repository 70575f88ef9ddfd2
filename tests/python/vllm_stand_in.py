"""What the benchmark calls in `vllm._cpu_ops`, in plain PyTorch and strict about its arguments."""

import torch

FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
# Each kernel orders a block's tokens in its own way, so only its own append can fill a cache.
SHIFTS = {"amx": 1, "neon": 2, "vec": 3, "vec16": 4}


def _attend(query, keys, values, scale, window=-1, sinks=None):
    """All are [tokens, heads, dim], and the queries are those of the last tokens."""
    keys, values = (
        x.double().repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (keys, values)
    )
    scores = torch.einsum("qhd,khd->hqk", query.double(), keys) * scale
    age = torch.arange(len(keys))[-len(query) :, None] - torch.arange(len(keys))
    weights = scores.exp() * ((age >= 0) & ((age < window) | (window == -1)))
    total = weights.sum(-1, keepdim=True) + (0 if sinks is None else sinks.exp()[:, None, None])
    return torch.einsum("hqk,khd->qhd", weights / total, values)


def _rows(cache, slots, isa):
    size = cache.shape[2]
    return slots // size, slice(None), (slots + SHIFTS[isa]) % size


def _slots(blocks, size, length):
    assert blocks.dtype == length.dtype == torch.int32
    positions = torch.arange(length)
    return blocks[positions // size].long() * size + positions % size


def cpu_attn_get_scheduler_metadata(*, isa, enable_kv_split, **problem):
    assert isa != "amx" or problem["dtype"] == torch.bfloat16
    assert isa != "vec16" or problem["kv_cache_dtype"] == "auto"
    return isa, problem


def cpu_attn_reshape_and_cache(
    key, value, key_cache, value_cache, slot_mapping, isa, kv_cache_dtype
):
    assert slot_mapping.dtype == torch.int64
    for new, cache in ((key, key_cache), (value, value_cache)):
        stored = new.to(FP8[kv_cache_dtype]).view(torch.uint8) if kv_cache_dtype in FP8 else new
        cache[_rows(cache, slot_mapping, isa)] = stored


def cpu_attention_with_kv_cache(
    *, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, causal,
    alibi_slopes, sliding_window, block_table, softcap, scheduler_metadata, s_aux, kv_cache_dtype,
):  # fmt: skip
    isa, planned = scheduler_metadata
    assert planned == {
        "num_reqs": len(seq_lens),
        "num_heads": query.shape[1],
        "num_kv_heads": key_cache.shape[1],
        "head_dim": query.shape[2],
        "seq_lens": seq_lens,
        "dtype": query.dtype,
        "query_start_loc": query_start_loc,
        "causal": causal,
        "sliding_window_size": sliding_window,
        "kv_cache_dtype": kv_cache_dtype,
    }
    assert (causal, alibi_slopes, softcap, query_start_loc.dtype) == (True, None, 0, torch.int32)
    for index, length in enumerate(seq_lens):
        rows = _rows(key_cache, _slots(block_table[index], key_cache.shape[2], length), isa)
        held = [
            cache[rows].view(FP8.get(kv_cache_dtype, query.dtype))
            for cache in (key_cache, value_cache)
        ]
        new = slice(*query_start_loc[index : index + 2])
        output[new] = _attend(query[new], *held, scale, sliding_window, s_aux)


def mla_decode_kvcache_cpu(out, query, kv_cache, scale, block_tables, seq_lens):
    assert (*kv_cache.shape[1:], out.shape[2]) == (16, 576, 512)
    assert query.data_ptr() % 64 == 0
    for index, length in enumerate(seq_lens):
        keys = kv_cache.view(-1, 1, 576)[_slots(block_tables[index], 16, length)]
        out[index] = _attend(query[index, None], keys, keys[..., :512], scale)[0]


def amx_mla_concat_and_cache(kv_c_normed, k_pe, kv_cache, slot_mapping):
    kv_cache.flatten(0, 1)[slot_mapping] = torch.cat([kv_c_normed, k_pe], 1)


def cpu_mla_decode(
    *, query, k_buffer, v_buffer, output, attn_logits, req_to_token, req_pool_indices, seq_lens,
    sm_scale, **unused,
):  # fmt: skip
    assert not any(unused.values())
    assert k_buffer.data_ptr() == v_buffer.data_ptr()  # or it takes a slower path
    assert seq_lens.dtype == req_pool_indices.dtype == torch.int64
    assert attn_logits[:, :, 0, 1:].shape == output.shape
    for index, length in enumerate(seq_lens):
        slots = req_to_token[req_pool_indices[index], :length]
        output[index] = _attend(query[index, None], k_buffer[slots], v_buffer[slots], sm_scale)[0]
