"""Files and pickles go from one device to another."""

import copy
import pickle

import pytest
from gpu_models import assert_close, left_padded, new_cache, on, stock_logits, tiny_model

from models import random_ids

IDS = random_ids(10)


@pytest.fixture(params=["to a GPU", "from a GPU", "on a GPU"])
def route(request, gpu):
    routes = {"to a GPU": ("cpu", gpu), "from a GPU": (gpu, "cpu"), "on a GPU": (gpu, gpu)}
    return routes[request.param]


@pytest.mark.parametrize("model_type", ["llama", "qwen3_next"])
def test_a_file(route, tmp_path, model_type):
    source, target = route
    reference = tiny_model(model_type)
    writer, reader = on(source, reference), on(target, reference)
    saved, cache = new_cache(writer, window=16), new_cache(reader, window=16)
    writer(IDS[:, :8].to(source), cache=saved)
    saved.save(tmp_path / "cache")
    assert cache.load(tmp_path / "cache") == cache.align(IDS) == 8
    assert_close(reader(IDS[:, 8:].to(target), cache=cache).logits, reference(IDS).logits[:, 8:])


def test_a_pickle_of_a_padded_batch(route):
    source, target = route
    reference, ids = tiny_model("qwen3_next"), random_ids(8, rows=2)
    writer, reader, mask = on(source, reference), on(target, reference), left_padded(ids, 0, 2)
    saved = new_cache(writer)
    writer(ids[:, :7].to(source), attention_mask=mask[:, :7], cache=saved)
    cache = pickle.loads(pickle.dumps(saved))
    found = reader(ids[:, 7:].to(target), cache=cache).logits
    assert_close(found, stock_logits(reference, ids, mask)[:, 7:])


def test_a_file_is_loaded_where_the_model_has_moved_and_copied_with_it(gpu, tmp_path):
    reference, model = tiny_model(), tiny_model()
    cache = new_cache(model)
    model(IDS[:, :8], cache=cache)
    cache.save(tmp_path / "cache")
    model.to(gpu)
    assert cache.load(tmp_path / "cache") == 8
    for each, its_cache in (copy.deepcopy((model, cache)), (model, cache)):
        assert_close(each(IDS[:, 8:], cache=its_cache).logits, reference(IDS).logits[:, 8:])


def test_ids_that_are_cropped_on_their_way_to_the_host_are_not_saved(gpu):
    model, ids = on(gpu, tiny_model()), IDS.to(gpu)
    cache = new_cache(model)
    for piece in ids.split([7, 2, 1], 1):
        model(piece, cache=cache)
    cache.crop(-2)
    assert pickle.loads(pickle.dumps(cache)).align(IDS) == 8
