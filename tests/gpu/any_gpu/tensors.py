import plain
import pytest
import torch

import sinkwell as sw
from sinkwell import paged
from sinkwell.flash_attn import (
    check_device,
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)

HALVES = [torch.float16, torch.bfloat16]


def call(function, device, *tensors, **options):
    """The results on the CPU, of a call whose tensors are all moved to the device."""

    def moved(value):
        return value.to(device) if torch.is_tensor(value) else value

    results = function(*map(moved, tensors), **{k: moved(v) for k, v in options.items()})
    return [result.cpu() for result in results]


@pytest.mark.parametrize("dtype", HALVES)
def test_a_cache_prefills_and_decodes(device, kind, dtype):
    storage = "f16" if dtype == torch.float16 else "bf16"
    cache = sw.Cache([sw.Layer(kv_heads=2, head_dim=64, window=30, storage=storage)], device=kind)
    sequence = cache.new_sequence()
    q, (k, v) = torch.randn(50, 4, 64).to(dtype), torch.randn(2, 50, 2, 64).to(dtype)
    sinks = torch.nn.Parameter(torch.randn(4).to(dtype))
    parts = []
    for rows in (slice(0, 49), slice(49, 50)):
        with cache.step({sequence: rows.stop - rows.start}) as step:
            tensors = {"query": q[rows], "key": k[rows], "value": v[rows], "sinks": sinks}
            parts.append(call(sw.attention, device, step=step, layer=0, return_lse=True, **tensors))
    result = [torch.cat(part).detach() for part in zip(*parts, strict=True)]
    options = {"causal": True, "window_size": (29, 0), "sinks": sinks}
    plain.assert_meets_the_rule([result], [(q, k, v, options)], dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "softcap": 3.0, "alibi_slopes": torch.tensor([0.1, 0.3])},
        {"window_size": (9, 2), "softmax_scale": 0.05, "attention_chunk": 16},
    ],
)
def test_dense_and_ragged_batches(device, dtype, options):
    q, (k, v) = torch.randn(2, 20, 2, 128).to(dtype), torch.randn(2, 2, 45, 1, 128).to(dtype)
    out, lse = call(flash_attn_func, device, q, k, v, return_softmax_lse=True, **options)
    sequences = [(q[i], k[i], v[i], options) for i in range(2)]
    plain.assert_meets_the_rule([(out[i], lse[i].T) for i in range(2)], sequences, dtype)

    rows = [torch.cat([*x, x[0, :3]]) for x in (q, k, v)]
    offsets = plain.offsets([20, 20]), plain.offsets([45, 45])
    ragged, sums = call(
        flash_attn_varlen_func, device, *rows, *offsets, return_softmax_lse=True, **options
    )
    assert plain.same_bits(ragged[:40], out.flatten(0, 1))
    assert not ragged[40:].any()
    assert sums[:, 40:].isneginf().all()


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_a_latent_head_is_scored_by_its_values_too(device, dtype):
    q, k = torch.randn(1, 3, 4, 64).to(dtype), torch.randn(1, 70, 1, 64).to(dtype)
    qv, v = torch.randn(1, 3, 4, 512).to(dtype), torch.randn(1, 70, 1, 512).to(dtype)
    options = {"q_descale": 2.0, "k_descale": 4.0, "v_descale": 0.5, "return_softmax_lse": True}
    out, lse = call(flash_attn_with_kvcache, device, q, k, v, qv=qv, causal=True, **options)
    keys = torch.cat([4 * k, v / 2], -1)
    joined = (2 * torch.cat([q, qv], -1)[0], keys[0], v[0] / 2, {"causal": True})
    plain.assert_meets_the_rule([(out[0], lse[0].T)], [joined], dtype)


@pytest.mark.parametrize("causal", [False, True])
def test_an_append_is_rotated_and_descaled_into_fp8_pages(device, causal):
    stored = torch.randn(2, 4, 8, 2, 64).to(torch.float8_e4m3fn)
    k_cache, v_cache = stored.to(device, copy=True)
    q, (k, v) = torch.randn(1, 3, 4, 64).half(), torch.randn(2, 1, 3, 2, 64).half()
    tables = plain.tables(16, 16)
    out = torch.empty_like(q, device=device)
    _, lse = call(
        flash_attn_with_kvcache,
        device,
        *(q, k_cache, v_cache, k, v),
        cache_seqlens=7,
        page_table=plain.ints([[3, 1, -1]]),
        k_descale=0.5,
        v_descale=torch.tensor([[2.0, 2.0]]),
        causal=causal,
        rotary_interleaved=False,
        out=out,
        return_softmax_lse=True,
        **tables,
    )
    keys, values = (x.cpu().float()[[3, 1]].flatten(0, 1)[:10] for x in (k_cache, v_cache))
    positions = torch.arange(7, 10)
    turned = plain.rotate(k[0], *tables.values(), positions, False)
    assert torch.equal(keys[7:], (turned / 0.5).to(stored.dtype).float())
    assert torch.equal(values[7:], (v[0] / 2).to(stored.dtype).float())
    queries = plain.rotate(q[0], *tables.values(), positions if causal else [7] * 3, False)
    sequence = (queries, keys * 0.5, values * 2, {"causal": causal})
    plain.assert_meets_the_rule([(out[0].cpu(), lse[0].T)], [sequence], torch.float16)


def test_paged_stores_prefills_and_decodes(device):
    cache = paged.KVCache(
        num_blocks=3, num_heads=1, head_size=64, dtype=torch.float16, device=device, block_size=4
    )
    scales = paged.KVScales(torch.ones(1), torch.ones(1))
    q, (k, v) = torch.randn(6, 2, 64).half(), torch.randn(2, 6, 1, 64).half()
    query, key, value = (x.to(device) for x in (q, k, v))
    ints = lambda values: plain.ints(values).to(device)  # noqa: E731
    cache.store(key=key, value=value, slots=ints([8, 9, 10, 11, 0, 1]).long(), kv_scales=scales)
    table, mapping = ints([[2, 0]]), ints([0, 0])
    out = paged.attention(
        query=query,
        key=key,
        value=value,
        kv_cache=cache,
        kv_scales=scales,
        seqlen=paged.Seqlen(ints([6]), ints([0]), ints([0, 6])),
        block_tables=table,
        softmax_scale=0.125,
    )
    expected = plain.attend(q, k, v, causal=True)[0]
    torch.testing.assert_close(out.cpu().double(), expected, atol=3e-3, rtol=0)
    seqlen = paged.Seqlen(ints([1]), ints([5]))
    for _ in range(2):
        last = paged.paged_attention(
            query[5:], cache, mapping, 0.125, table, seqlen, 6, kv_scales=scales
        )
        assert plain.same_bits(last, out[5:])


def test_a_bad_length_writes_nothing_and_is_reported_by_the_next_call(device):
    caches = torch.zeros(2, 2, 4, 1, 64, dtype=torch.float16, device=device)
    new = torch.ones(2, 1, 1, 64, dtype=torch.float16, device=device)
    for later in (check_device, lambda: flash_attn_func(new, new, new)):
        flash_attn_with_kvcache(new, *caches, new, new, cache_seqlens=plain.ints([0, 4]).to(device))
        assert not caches.any()
        with pytest.raises(sw.ArgumentError, match=r"An earlier call .* sequence 1 would have 5"):
            later()
    check_device()


def test_what_does_not_go_together_is_refused_by_name(device, kind):
    x = torch.ones(1, 1, 1, 64, dtype=torch.float16, device=device)
    with pytest.raises(sw.ArgumentError, match="k has 2 rows"):
        flash_attn_func(x, *[torch.cat([x, x])] * 2)
    layers = [sw.Layer(kv_heads=1, head_dim=64)]
    tensors = {"layer": 0, "query": x[0], "key": x[0], "value": x[0]}
    for name, more, words in (
        ("cpu", {}, "on the cpu"),
        (f"{kind}:0", {"sinks": [0]}, "is a list"),
    ):
        cache = sw.Cache(layers, device=name)
        with pytest.raises(sw.DeviceError, match=words):
            sw.attention(step=cache.step({cache.new_sequence(): 1}), **tensors, **more)


def test_a_tensor_left_on_the_cpu_is_refused(real_gpu):
    x = torch.ones(1, 1, 1, 64, dtype=torch.float16, device=real_gpu)
    with pytest.raises(sw.DeviceError, match="cache_seqlens is on cpu"):
        flash_attn_with_kvcache(x, x, x, cache_seqlens=plain.ints([1]))
    with pytest.raises(sw.DeviceError, match=f"k is on {real_gpu}"):
        flash_attn_func(x.cpu(), x, x)


def test_a_compiled_call_has_the_same_bits(real_gpu):
    q, k, v = torch.randn(3, 1, 40, 2, 64, dtype=torch.float16, device=real_gpu)
    compiled = torch.compile(flash_attn_func, fullgraph=True, backend="aot_eager")
    assert plain.same_bits(compiled(q, k, v, causal=True), flash_attn_func(q, k, v, causal=True))
