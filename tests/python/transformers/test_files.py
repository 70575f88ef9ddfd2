import json

import pytest
import torch

import sinkwell as sw
from models import family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._text import history


@pytest.fixture
def path(tmp_path):
    return tmp_path / "prompt.safetensors"


def saved(path, model, ids, **options):
    cache = SinkwellCache(model, **options)
    model(ids, cache=cache)
    cache.save(path)
    return cache


@pytest.mark.parametrize("model_type", ["llama", "gemma3n_text", "qwen3_next"])
def test_a_loaded_cache_goes_on_with_the_same_bits(model_type, path, monkeypatch):
    monkeypatch.setattr(history, "BLOCK", 16)
    model, ids = family_model(model_type), random_ids(210)
    mask = torch.ones_like(ids)
    mask[:, :5] = 0
    options = {"window": 16, "storage": "int8"}
    cache = SinkwellCache(model, **options)
    model(ids[:, :200], attention_mask=mask[:, :200], cache=cache)
    cache.save(path)

    again = family_model(model_type, pad_token_id=0, eos_token_id=7)
    loaded = SinkwellCache(again, **options)
    again(random_ids(9), cache=loaded)
    assert loaded.load(path) == loaded.align(ids, mask) == 200
    rest = {"input_ids": ids[:, 200:], "attention_mask": mask}
    assert torch.equal(again(**rest, cache=loaded).logits, model(**rest, cache=cache).logits)


def test_a_loaded_cache_knows_its_tokens(path):
    model, ids = small_model(), random_ids(100)
    saved(path, model, ids, window=16)
    cache = SinkwellCache(model, window=16)
    cache.load(path)
    assert cache.align(torch.cat([ids[:, :70], ids], 1)) == 70
    SinkwellCache(model, window=16).save(path)
    assert cache.load(path) == 0


def tuned():
    model = small_model()
    model.model.layers[0].mlp.up_proj.weight.data *= 1.001
    return model


def rewritten(path, change):
    info = sw.inspect_saved(path)
    record = json.loads(info.metadata["transformers"]) | change if change else None
    metadata = {"transformers": json.dumps(record)} if record else {}
    sw.Cache(info.layers, rewind=64).load(path).save(path, metadata=metadata)


@pytest.mark.parametrize(
    ("make", "change", "words"),
    [
        (tuned, {"version": 1}, "the weights differ"),
        (lambda: small_model(rms_norm_eps=0.1), {"version": 1}, "its rms_norm_eps is 1e-06"),
        (lambda: small_model(head_dim=32), {"version": 1}, "head_dim"),
        (small_model, None, "not saved by a SinkwellCache"),
        (small_model, {"version": 2}, "version 2"),
        (small_model, {"tokens": [1]}, "damaged"),
        (small_model, {"padding": [999]}, "damaged"),
        (small_model, {"state": "AAAA"}, "damaged"),
        (small_model, {"config": None}, "damaged"),
    ],
)
def test_a_file_that_is_not_for_this_model_is_refused_and_nothing_changes(
    path, make, change, words
):
    saved(path, small_model(), random_ids(100))
    rewritten(path, change)
    model = make()
    cache = SinkwellCache(model)
    model(random_ids(9), cache=cache)
    held = cache.bytes_in_use
    with pytest.raises(sw.FormatError, match=words):
        cache.load(path)
    assert (cache.get_seq_length(), cache.bytes_in_use) == (9, held)


def test_a_file_holds_one_row(path):
    with pytest.raises(sw.ArgumentError, match="batch_select_indices"):
        saved(path, small_model(), random_ids(9, rows=2))
    assert not path.exists()


def test_a_file_carries_the_callers_metadata(path):
    cache = SinkwellCache(small_model())
    cache.save(path, metadata={"topic": "<b>tides</b>"})
    with pytest.raises(sw.ArgumentError, match="the cache's own"):
        cache.save(path, metadata={"transformers": "mine"})
    assert sw.inspect_saved(path).metadata["topic"] == "<b>tides</b>"


def test_a_file_with_other_positions_is_refused_by_the_name_of_the_option(path):
    model = small_model()
    saved(path, model, random_ids(9), window=8)
    with pytest.raises(sw.FormatError, match="has streaming true"):
        SinkwellCache(model, window=8, streaming=False).load(path)
