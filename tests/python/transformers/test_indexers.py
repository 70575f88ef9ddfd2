"""Models whose indexer picks the keys. Each text is longer than what it picks."""

import copy
import functools

import pytest
import torch

import sinkwell as sw
from models import assert_close
from sinkwell import borrowed
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes
from sweep.small_models import small_model

IDS = torch.randint(2, 90, (2, 100), generator=torch.Generator().manual_seed(2))
BLOCKS = {"index_n_heads": 2, "index_block_size": 8, "index_topk_blocks": 3}
# One key for each token, one for each group of tokens, and blocks for each KV head.
FAMILIES = {
    "deepseek_v32": {},
    "qwen4_text": {},
    "minimax_m3_vl_text": BLOCKS | {"layer_types": ["full_attention", "indexed_attention"] * 2},
}


@functools.cache
def model_and_logits(model_type):
    model = small_model(model_type, **FAMILIES[model_type])
    return model, model(IDS, use_cache=False).logits


@pytest.mark.parametrize("model_type", FAMILIES)
def test_forks_files_and_joined_rows_go_on_as_eager_attention_does(model_type, tmp_path):
    model, expected = model_and_logits(model_type)
    first, second = (SinkwellCache(model, max_forward=23) for _ in range(2))
    assert_close(model(IDS[:1, :70], cache=first).logits, expected[:1, :70])
    model(IDS[1:, :70], cache=second)
    model(IDS[1:, :9], cache=copy.copy(first))
    second.save(tmp_path / "saved")
    second.reset()
    second.load(tmp_path / "saved")
    both = SinkwellCache.join([first, second])
    found = [model(part, cache=both).logits for part in IDS[:, 70:].split([1, 2, 27], 1)]
    assert_close(torch.cat(found, 1), expected[:, 70:])


@pytest.mark.parametrize("model_type", ["deepseek_v32", "minimax_m3_vl_text"])
def test_an_indexer_with_a_key_for_each_token_forgets_rejected_ones(model_type):
    model, expected = model_and_logits(model_type)
    cache = SinkwellCache(model)
    model(torch.cat([IDS[:, :60], IDS[:, :20]], 1), cache=cache)
    cache.crop(-20)
    assert_close(model(IDS[:, 60:], cache=cache).logits, expected[:, 60:])
    call = {"inputs": IDS[:1, :30].repeat(1, 2), "max_new_tokens": 8, "do_sample": False}
    drafted = model.generate(**call, cache=SinkwellCache(model), prompt_lookup_num_tokens=4)
    assert torch.equal(drafted, model.generate(**call, use_cache=False))


def test_a_prefix_brings_its_indexers_keys():
    model, expected = model_and_logits("deepseek_v32")
    prefixes = SinkwellPrefixes(SinkwellCache(model))
    cache = prefixes.lookup(IDS[0, :70])
    model(IDS[:1, :70], cache=cache)
    prefixes.insert(cache)
    found = prefixes.lookup(IDS[0])
    assert found.get_seq_length() == 70
    assert_close(model(IDS[:1, 70:], cache=found).logits, expected[:1, 70:])


def test_what_an_indexer_rules_out_is_refused_by_name():
    model, _ = model_and_logits("qwen4_text")
    with pytest.raises(sw.ArgumentError, match=r"has an indexer.*cannot be given a window"):
        SinkwellCache(model, window=8, streaming=False)
    cache = SinkwellCache(model)
    model(IDS[:, :10], cache=cache)
    with pytest.raises(sw.ArgumentError, match="cannot go back"):
        cache.crop(-1)
    with pytest.raises(sw.ArgumentError, match="has an indexer"):
        cache.to_dynamic()


def test_by_name_a_padded_batch_reads_only_the_listed_keys(monkeypatch):
    model = copy.deepcopy(model_and_logits("deepseek_v32")[0])
    mask = torch.arange(100) >= torch.tensor([[0], [11]])
    expected = model(IDS, attention_mask=mask).logits
    model.set_attn_implementation("sinkwell")
    calls, attention = [], borrowed.attention
    monkeypatch.setattr(
        borrowed, "attention", lambda **call: calls.append(call) or attention(**call)
    )
    assert_close(model(IDS, attention_mask=mask).logits[mask], expected[mask])
    assert [call["select"].shape for call in calls] == [(200, 1, 48)] * 4
    assert all(entry.mask is None for call in calls for entry in call["entries"])
