import pytest
import torch

import sinkwell as sw
from models import assert_close, family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes
from sinkwell.transformers._text import history

OPTIONS = {"window": 16, "rewind": 4}


def last_logits(model, ids, cache):
    return model(ids[:, cache.get_seq_length() :], cache=cache).logits[:, -1]


def generate(model, ids, cache, **options):
    mask = torch.ones_like(ids)
    return model.generate(ids, attention_mask=mask, cache=cache, max_new_tokens=12, **options)


def test_an_edit_a_retry_and_a_next_turn_each_start_from_their_prefix():
    model, ids = small_model(), random_ids(150)
    prefixes = SinkwellPrefixes(SinkwellCache(model, **OPTIONS), interval=100)
    cache = prefixes.lookup(ids, marks=[40])
    text = generate(model, ids, cache)
    assert prefixes.insert(cache)

    def edited(at):
        return torch.cat([ids[:, :at], ids[:, at:] % 96 + 1], 1)

    for request, reused in ((edited(70), 40), (edited(120), 100), (ids, 149), (text, 161)):
        hit = prefixes.lookup(request)
        assert hit.get_seq_length() == hit.align(request) == reused
        expected = last_logits(model, request, SinkwellCache(model, **OPTIONS))
        assert_close(last_logits(model, request, hit), expected)
    assert prefixes.stats()["hit_tokens"] == 450

    beams = generate(model, ids, SinkwellCache(model, **OPTIONS), num_beams=2)
    for namespace, reused in (("", 149), ("other", 0)):
        hit = prefixes.lookup(ids, namespace=namespace)
        assert hit.get_seq_length() == reused
        assert torch.equal(generate(model, ids, hit, num_beams=2), beams)


def test_a_hybrid_goes_on_from_its_recurrent_state():
    model, ids = family_model("qwen3_next"), random_ids(60)
    prefixes = SinkwellPrefixes(SinkwellCache(model))
    cache = prefixes.lookup(ids[:, :40])
    last_logits(model, ids[:, :40], cache)
    prefixes.insert(cache)
    assert prefixes.lookup(ids[:, :40]).get_seq_length() == 0
    hit = prefixes.lookup(ids)
    assert hit.get_seq_length() == 40
    assert torch.equal(last_logits(model, ids, hit), last_logits(model, ids, cache))
    with pytest.raises(sw.ArgumentError, match="no marks"):
        prefixes.lookup(ids, marks=[3])


def test_a_long_text_is_inserted_with_its_ids_and_no_others(monkeypatch):
    monkeypatch.setattr(history, "BLOCK", 16)
    model, ids = small_model(), random_ids(100)
    prefixes = SinkwellPrefixes(SinkwellCache(model, **OPTIONS))
    cache = prefixes.lookup(ids[0])
    last_logits(model, ids, cache)
    for call, words in [
        (lambda: prefixes.insert(cache), "Give the text"),
        (lambda: prefixes.insert(cache, ids.flip(1)), "does not begin"),
        (lambda: prefixes.insert(SinkwellCache(model)), "another cache"),
        (lambda: prefixes.lookup(random_ids(5, rows=2)), r"\[2, 5\]"),
    ]:
        with pytest.raises(sw.ArgumentError, match=words):
            call()
    assert prefixes.insert(cache, ids)
    assert prefixes.lookup(ids).get_seq_length() == 99


def test_rope_that_depends_on_the_length_is_refused():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    with pytest.raises(sw.ArgumentError, match="dynamic"):
        SinkwellPrefixes(SinkwellCache(small_model(rope_parameters=rope)))
