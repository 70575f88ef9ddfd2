import pytest
import torch

import sinkwell as sw
from sinkwell import borrowed


def test_stores_attends_and_merges_without_a_wait(gpu, record_waits):
    q, (k, v) = torch.randn(4, 4, 72).half(), torch.randn(2, 30, 2, 72).half()
    mask = torch.rand(3, 1, 30) > 0.3
    table = [3, 0, 2, 1]
    slots = [table[j // 8] * 8 + j % 8 for j in range(30)]
    query, key, value, seen = (x.to(gpu) for x in (q, k, v, mask))
    keys, values = torch.zeros(2, 4, 8, 2, 72, dtype=torch.float16, device=gpu)
    pages = {"key_pages": keys, "value_pages": values}

    def part(first, count, **options):
        own = seen[..., first : first + count]
        entry = borrowed.Entry(3, count, first_key=first, page_table=table, mask=own)
        return borrowed.attention(
            entries=[entry], query=query, ahead=None, return_lse=True, **pages, **options
        )

    with record_waits() as waits:
        borrowed.store(new=[borrowed.NewTokens(key[:20], value[:20], slots[:20])], **pages)
        rest = borrowed.NewTokens(key[20:], value[20:], slots[20:])
        out, lse = borrowed.merge([part(0, 20), part(20, 10, new=[rest])])
    assert not waits
    assert out.device == lse.device == gpu

    wide = (x.double().repeat_interleave(2, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->qhk", q[:3].double(), next(wide)) / 72**0.5
    scores = scores.masked_fill(~mask, -torch.inf)
    expected = torch.einsum("qhk,khd->qhd", scores.softmax(-1), next(wide))
    torch.testing.assert_close(out[:3].cpu().double(), expected, atol=3e-3, rtol=0)
    torch.testing.assert_close(lse[:3].cpu().double(), scores.logsumexp(-1), atol=1e-3, rtol=0)
    assert not out[3].any()
    assert lse[3].isneginf().all()


def test_tables_may_be_on_the_device_and_pages_must(gpu):
    pages = torch.arange(4.0).view(4, 1, 1, 1).repeat(1, 1, 1, 8)
    entries = [borrowed.Entry(1, 2, page_table=torch.tensor([3, 1], device=gpu))]
    call = {"entries": entries, "query": torch.zeros(1, 1, 8, device=gpu)}
    out = borrowed.attention(key_pages=pages.to(gpu), value_pages=pages.to(gpu), **call)
    assert out.cpu().flatten().tolist() == [2] * 8
    with pytest.raises(sw.DeviceError, match="value_pages is on cpu"):
        borrowed.attention(key_pages=pages.to(gpu), value_pages=pages, **call)
    lse = torch.zeros(1, 1)
    for parts in ([(out, lse.to(gpu)), (out.cpu(), lse)], [(out.cpu(), lse), (out, lse.to(gpu))]):
        with pytest.raises(sw.DeviceError, match="a part's output is on"):
            borrowed.merge(parts)
