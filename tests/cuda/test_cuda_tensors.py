import plain
import pytest
import torch
from any_gpu.tensors import *  # noqa: F403

import sinkwell as sw
from sinkwell.flash_attn import flash_attn_func, flash_attn_with_kvcache


def test_what_the_kernels_lack_is_refused_by_name(device):
    x = torch.ones(1, 1, 1, 64, dtype=torch.float16, device=device)
    with pytest.raises(sw.ArgumentError, match="is 1024, but on cuda must be at most 768"):
        flash_attn_func(*[x.repeat(1, 1, 1, 16)] * 3)


def test_a_graph_decodes_like_plain_calls(real_gpu):
    caches = torch.randn(2, 3, 3000, 2, 128, dtype=torch.bfloat16, device=real_gpu)
    twins = caches.clone()
    q, k, v = torch.randn(3, 3, 1, 2, 128, dtype=torch.bfloat16, device=real_gpu)
    lengths = plain.ints([0, 1023, 2500]).to(real_gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=lengths, k_descale=0.5)
    for _ in range(3):
        k.normal_()
        graph.replay()
        expected = flash_attn_with_kvcache(q, *twins, k, v, cache_seqlens=lengths, k_descale=0.5)
        assert plain.same_bits(out, expected)
        lengths += 1
    assert plain.same_bits(caches, twins)
