import plain
import pytest
import torch
from any_gpu.tensors import *  # noqa: F403

from sinkwell.flash_attn import flash_attn_with_kvcache

# What sgl-kernel-xpu's function has beyond those that the test gives, with its defaults.
SGL_DEFAULTS = {
    **dict.fromkeys(("k", "v", "qv", "rotary_cos", "rotary_sin", "rotary_seqlens", "out")),
    **dict.fromkeys(("cache_batch_idx", "cache_leftpad", "cu_seqlens_k_new", "pack_gqa")),
    **dict.fromkeys(("q_descale", "k_descale", "v_descale", "scheduler_metadata")),
    **{"max_seqlen_k": 0, "rotary_interleaved": True, "num_splits": 0, "sm_margin": 0},
}


@pytest.mark.parametrize("queries", [[1, 1], [9, 4]])
@pytest.mark.parametrize(("head_dim", "window", "softcap"), [(64, -1, 0.0), (128, 20, 5.0)])
def test_a_call_of_sgl_kernel_xpu_with_sinks(gpu, queries, head_dim, window, softcap):
    lengths, table = [100, 37], [[2, 0], [1, 0]]
    q, sinks = torch.randn(sum(queries), 4, head_dim).bfloat16(), torch.randn(4).bfloat16() + 3
    pages = torch.randn(2, 3, 64, 2, head_dim).bfloat16()
    options = {"softmax_scale": 0.1, "causal": True, "window_size": (window, 0), "softcap": softcap}
    out, lse = flash_attn_with_kvcache(
        q=q.to(gpu),
        k_cache=pages[0].to(gpu),
        v_cache=pages[1].to(gpu),
        page_table=plain.ints(table).to(gpu),
        cache_seqlens=plain.ints(lengths).to(gpu),
        cu_seqlens_q=plain.offsets(queries).to(gpu),
        max_seqlen_q=max(queries),
        sinks=sinks.to(gpu),
        return_softmax_lse=True,
        **options | SGL_DEFAULTS,
    )
    assert out.device == lse.device == gpu
    sequences = [
        (own, *pages[:, row].flatten(1, 2)[:, :length], options | {"sinks": sinks})
        for own, row, length in zip(q.split(queries), table, lengths, strict=True)
    ]
    results = list(zip(out.cpu().split(queries), lse.cpu().T.split(queries), strict=True))
    plain.assert_meets_the_rule(results, sequences, torch.bfloat16)


@pytest.mark.parametrize("name", ["flash_attn", "flash_attn_append"])
def test_the_operators_have_a_kernel_for_xpu(name):
    """A simulated tensor is dispatched as one of the CPU, so no other test would miss it."""
    assert getattr(torch.ops.sinkwell, name).default.has_kernel_for_dispatch_key("XPU")
