import copy

import pytest
import torch

import sinkwell as sw
from models import family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes
from stored_texts import DictStore

IDS = random_ids(90)


def remembered(model, store, **options):
    """Returns a cache that has read 70 tokens."""
    prefixes = SinkwellPrefixes(SinkwellCache(model, **options), stores=[store])
    cache = prefixes.lookup(IDS[:, :70])
    model(IDS[:, :70], cache=cache)
    assert prefixes.insert(cache)
    assert prefixes.flush()
    return cache


def found(model, store, **options):
    return SinkwellPrefixes(SinkwellCache(model, **options), stores=iter([store])).lookup(IDS)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (small_model, {}),
        (small_model, {"window": 16, "storage": "int8"}),
        (lambda: family_model("qwen3_next"), {}),
    ],
)
def test_a_copy_of_the_model_goes_on_with_the_same_bits(make, options):
    cache = remembered(model := make(), store := DictStore(), **options)
    hit = found(other := copy.deepcopy(model), store, **options)
    assert hit.get_seq_length() == 70
    assert torch.equal(other(IDS[:, 70:], cache=hit).logits, model(IDS[:, 70:], cache=cache).logits)


def one_weight(model):
    weight = model.get_input_embeddings().weight
    assert weight.numel() // 4096 | 1 > 1  # so that no sample has the second number
    weight.data[0, 1] += 1


@pytest.mark.parametrize(
    "change",
    [
        one_weight,
        lambda model: setattr(model.config, "rms_norm_eps", 0.1),
        lambda model: model.half(),
    ],
)
def test_a_model_that_differs_at_all_finds_nothing(change):
    model = small_model(vocab_size=1000).half().float()
    remembered(model, store := DictStore(), storage="f16")
    other = copy.deepcopy(model)
    assert found(other, store, storage="f16").get_seq_length() == 70
    change(other := copy.deepcopy(model))
    assert found(other, store, storage="f16").get_seq_length() == 0


def test_a_cache_from_before_a_change_of_the_weights_is_not_stored_as_the_new_model():
    model, store = copy.deepcopy(small_model()), DictStore()
    empty = SinkwellCache(model)
    prefixes = SinkwellPrefixes(empty, stores=[store])
    for _ in range(2):
        with torch.no_grad():
            model.get_input_embeddings().weight.mul_(2)
        if not empty.get_seq_length():
            model(IDS[:, :70], cache=empty)
    prefixes.insert(empty)
    assert prefixes.flush()
    assert found(model, store).get_seq_length() == 0


def test_a_folder_is_no_store():
    with pytest.raises(sw.ArgumentError, match="DiskStore"):
        SinkwellPrefixes(SinkwellCache(small_model()), stores=["folder"])
