import pytest
import torch

import sinkwell as sw
from sinkwell import borrowed

KEYS, QUERIES = 150, 5
SLOPES = [0.3, 0.1, 0.02, 0.0]


def expected_of(q, k, v, ids):
    """With blocks of 3, 2 sink tokens and a window of 100."""
    position, key = torch.arange(KEYS - QUERIES, KEYS)[:, None, None], torch.arange(KEYS)
    listed = (ids[..., None] == key // 3).any(-2).repeat_interleave(2, 1)
    seen = listed & (key <= position) & ((key < 2) | (position - key < 100))
    k, v = (x.double().repeat_interleave(2, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->qhk", q.double(), k) / 8
    scores -= torch.tensor(SLOPES)[:, None] * (position - key)
    return torch.einsum("qhk,khd->qhd", scores.masked_fill(~seen, -torch.inf).softmax(-1), v)


def in_cache(q, k, v, **options):
    layer = sw.Layer(2, 64, window=100, sink_tokens=2, storage="f16")
    cache = sw.Cache([layer], device=str(q.device))
    sequence = cache.new_sequence()
    with cache.step({sequence: KEYS - QUERIES}) as step:
        step.store(0, key=k[:-QUERIES], value=v[:-QUERIES])
    with cache.step({sequence: QUERIES}) as step:
        new = {"key": k[-QUERIES:], "value": v[-QUERIES:]}
        slopes = torch.tensor(SLOPES).to(q.device)
        return sw.attention(step=step, layer=0, query=q, alibi_slopes=slopes, **new, **options)


def in_callers_pages(q, k, v, **options):
    keys, values = (x.view(15, 10, 2, 64).flip(0) for x in (k, v))
    entry = borrowed.Entry(QUERIES, KEYS, page_table=list(range(15))[::-1], alibi_slopes=SLOPES)
    rule = {"window": 100, "sink_tokens": 2}
    return borrowed.attention(
        entries=[entry], query=q, key_pages=keys, value_pages=values, **rule, **options
    )


@pytest.mark.parametrize("way", [in_cache, in_callers_pages])
def test_selected_keys_give_the_reference_and_the_others_are_unfelt(gpu, way):
    q, (k, v) = torch.randn(QUERIES, 4, 64).half(), torch.randn(2, KEYS, 2, 64).half()
    ids = 2 * torch.randint(25, (QUERIES, 2, 40))
    expected = expected_of(q, k, v, ids)
    k.view(50, -1)[1::2] = v.view(50, -1)[1::2] = torch.nan
    given = [x.to(gpu) for x in (q, k, v)]
    out = way(*given, select=ids.to(gpu), select_block=3).cpu()
    torch.testing.assert_close(out.double(), expected, atol=3e-3, rtol=0)
    assert torch.equal(way(*given, select=ids.flip(2), select_block=3).cpu(), out)
    with pytest.raises(sw.ArgumentError, match="make 50 blocks of 3"):
        way(*given, select=(ids + 50).to(gpu), select_block=3)
