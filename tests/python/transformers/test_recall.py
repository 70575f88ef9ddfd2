"""A model with recall, and with its pages in files."""

import pickle
from pathlib import Path

import pytest
import torch

import sinkwell as sw
from models import FAMILY_SETTINGS, random_ids, small_model
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

OPTIONS = {"window": 12, "recall": 32, "rewind": 2}


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def logits_of(model, ids, **options):
    return model(ids, cache=SinkwellCache(model, **options)).logits


def test_recall_of_everything_at_true_distances_is_the_models_own_attention(model):
    ids = random_ids(200)
    found = logits_of(model, ids, window=12, recall=256, streaming=False, max_forward=37)
    torch.testing.assert_close(found, model(ids).logits, atol=1e-4, rtol=0)


def test_a_token_long_out_of_the_window_and_the_context_still_counts(model):
    ids = random_ids(600)
    other = ids.clone()
    other[0, 100] += 1

    def differ(**options):
        return not torch.equal(*(logits_of(model, x, **options)[0, -1] for x in (ids, other)))

    assert differ(window=12, recall=1024)
    assert not differ(window=12)


def test_a_layer_with_a_narrower_window_of_its_own_keeps_it(tmp_path):
    model = small_model("gemma2", **FAMILY_SETTINGS["gemma2"])
    cache = SinkwellCache(model, window=40, recall=32)
    model(random_ids(5), cache=cache)
    cache.save(tmp_path / "cache")
    assert [layer.recall for layer in sw.inspect_saved(tmp_path / "cache").layers] == [None, 32]


def test_drafts_of_any_length_a_prefix_a_file_and_a_pickle_give_the_same_text(model, tmp_path):
    ids = random_ids(150)

    def written(cache, **options):
        return model.generate(ids, cache=cache, max_new_tokens=12, do_sample=False, **options)

    cache = SinkwellCache(model, **OPTIONS, page_folder=tmp_path)
    expected = written(cache)
    assert str(tmp_path) in Path("/proc/self/maps").read_text()
    assert cache.layers[0].keys.shape[2] == 161
    cache.save(tmp_path / "cache")
    loaded = SinkwellCache(model, **OPTIONS)
    assert loaded.load(tmp_path / "cache") == 161
    prefixes = SinkwellPrefixes(SinkwellCache(model, **OPTIONS))
    written(first := prefixes.lookup(ids))
    prefixes.insert(first, expected)
    hit = prefixes.lookup(ids)
    assert hit.get_seq_length() == 149
    for each in (loaded, hit, pickle.loads(pickle.dumps(cache))):
        assert torch.equal(written(each), expected)
    assert torch.equal(
        written(SinkwellCache(model, **OPTIONS), prompt_lookup_num_tokens=9), expected
    )


def test_recall_needs_a_window(model):
    with pytest.raises(sw.ArgumentError, match="recall needs a window"):
        SinkwellCache(model, recall=64)
