"""A model whose layers lie on several devices of one process."""

import copy
import pickle

import pytest
from gpu_models import GREEDY, assert_close, assert_generated_by, left_padded, new_cache, tiny_model

import sinkwell as sw
from models import random_ids
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

accelerate = pytest.importorskip("accelerate")

IDS = random_ids(12)


def spread(reference, *layers):
    model = copy.deepcopy(reference)
    places = {f"model.{name}": 0 for name, _ in model.model.named_children() if name != "layers"}
    places |= {f"model.layers.{index}": device for index, device in enumerate(layers)}
    options = {"skip_keys": model._skip_keys_device_placement, "force_hooks": True}
    return accelerate.dispatch_model(model, places | {"lm_head": 0}, **options)


@pytest.mark.parametrize(("model_type", "layers"), [("llama", [0, 1]), ("qwen3_next", [0, 1, 1])])
def test_generate_does_not_wait(gpu, second, record_waits, model_type, layers):
    reference, ids = tiny_model(model_type), random_ids(6, rows=2)
    model, mask = spread(reference, *layers), left_padded(ids, 0, 2)
    given = {"attention_mask": mask.to(gpu), "cache": new_cache(model, window=16), **GREEDY}
    with record_waits() as waits:
        starts, ends = [], []
        model.register_forward_pre_hook(lambda *_: starts.append(len(waits)), prepend=True)
        model.register_forward_hook(lambda *_: ends.append(len(waits)))
        output = model.generate(ids.to(gpu), max_new_tokens=3, **given)
    assert waits[starts[1] : ends[1]] == waits[starts[2] : ends[2]] == waits.ours(ends[0]) == []
    assert_generated_by(reference, output, mask)


def test_a_layer_whose_weights_are_offloaded_has_its_pages_on_the_gpu(gpu):
    reference = tiny_model()
    model = spread(reference, 0, "cpu")
    assert model.model.layers[1].mlp.up_proj.weight.is_meta
    output = model.generate(IDS.to(gpu), cache=new_cache(model), max_new_tokens=2, **GREEDY)
    assert_generated_by(reference, output)


def test_caches_are_converted_joined_and_read_on_every_device(gpu, second):
    reference = tiny_model()
    model, ids = spread(reference, 1, 0), IDS.to(gpu)
    stock = reference(IDS[:, :8]).cache
    long, short = SinkwellCache.from_dynamic(model, stock, ids, storage="f16"), new_cache(model)
    model(ids[:, :5], cache=short)
    batch = SinkwellCache.join([long, short])
    found = model(IDS[0, [8, 5], None].to(gpu), cache=batch).logits
    assert_close(found[:, 0], reference(IDS).logits[0, [8, 5]])
    for index, device in enumerate([second, gpu]):
        values = batch.layers[index].values
        assert values.device == device
        assert_close(values[1, :, 3:], stock.layers[index].values[0, :, :6])


def test_trees_forks_and_crops_act_on_every_device(gpu, second):
    reference = tiny_model()
    model, expected = spread(reference, 1, 0), reference(IDS).logits
    cache, ids = new_cache(model), IDS.to(gpu)
    model(ids[:, :6], cache=cache)
    fork = copy.copy(cache)
    with cache.drafts(sw.Tree([-1, 0, 0])) as drafts:
        model(IDS[:, [6, 0, 7]].to(gpu), cache=cache)
        drafts.accept([0, 2])
    fork.crop(-2)
    assert_close(model(ids[:, 8:], cache=cache).logits, expected[:, 8:])
    assert_close(model(ids[:, 4:], cache=fork).logits, expected[:, 4:])


def test_what_one_device_refuses_happens_on_none(gpu, second):
    reference = tiny_model("ministral", layer_types=["sliding_attention", "full_attention"])
    model, ids = spread(reference, 0, 1), IDS.to(gpu)
    cache = new_cache(model, rewind=0)
    model(ids[:, :11], cache=cache)
    with pytest.raises(sw.ArgumentError, match="rewind"):
        cache.crop(-2)

    def fail_inside_a_tree():
        with cache.drafts(sw.Tree([-1])) as drafts:
            failing = model.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0)
            with failing, pytest.raises(ZeroDivisionError):
                model(ids[:, :1], cache=cache)
            drafts.accept([0])

    with pytest.raises(sw.StateError):
        fail_inside_a_tree()
    assert_close(model(ids[:, 11:], cache=cache).logits, reference(IDS).logits[:, 11:])


def test_max_bytes_holds_on_each_device(gpu, second):
    model = spread(tiny_model(), 0, 1)
    free = new_cache(model)
    model(IDS.to(gpu), cache=free)
    cache = new_cache(model, max_bytes=free.bytes_in_use // 2)
    model(IDS.to(gpu), cache=cache)
    with pytest.raises(sw.CapacityError):
        model(random_ids(250).to(gpu), cache=cache)
    assert (cache.get_seq_length(), cache.bytes_in_use) == (12, free.bytes_in_use)


def test_what_needs_one_device_is_refused(gpu, second, tmp_path):
    reference = tiny_model()
    cache = new_cache(spread(reference, 0, 1))
    for call in (cache.save, cache.load, lambda _: pickle.dumps(cache)):
        with pytest.raises(sw.ArgumentError, match="several devices"):
            call(tmp_path / "cache")
    with pytest.raises(sw.ArgumentError, match="several devices"):
        SinkwellPrefixes(cache)

    torn = copy.deepcopy(reference).to(gpu)
    torn.model.layers[1].mlp.to(second)
    with pytest.raises(sw.DeviceError, match=f"layer 1 lies on {gpu} and {second}"):
        new_cache(torn)
    sharing = spread(tiny_model("gemma3n_text"), 0, 0, 0, 1)
    with pytest.raises(sw.DeviceError, match=f"3 is on {second}, but reads the keys of layer 1"):
        new_cache(sharing)
