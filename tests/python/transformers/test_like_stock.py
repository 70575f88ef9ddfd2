"""What people do with a DynamicCache."""

import copy
import io
import pickle

import pytest
import torch

import sinkwell as sw
from models import assert_close, family_model, random_ids, small_model
from sinkwell.transformers import SinkwellAssistant, SinkwellCache, SinkwellPrefixes
from transformers import DynamicCache

IDS = random_ids(50)


def warm(model, **options):
    cache = SinkwellCache(model, **options)
    model(IDS[:, :40], cache=cache)
    return cache


def through_torch(cache):
    file = io.BytesIO()
    torch.save({"cache": cache}, file)
    file.seek(0)
    with torch.serialization.safe_globals([SinkwellCache]):
        return torch.load(file)["cache"]


def through_pickle(cache):
    return pickle.loads(pickle.dumps(cache))


@pytest.mark.parametrize("restored", [through_pickle, through_torch])
@pytest.mark.parametrize("model_type", ["llama", "qwen3_next"])
def test_a_pickle_goes_on_with_the_same_bits_in_a_model_that_never_had_a_cache(
    model_type, restored
):
    model, ids = family_model(model_type), random_ids(50, rows=2)
    mask = torch.ones_like(ids)
    mask[1, :7] = 0
    cache = SinkwellCache(model, window=16, storage="int8", max_forward=9)
    model(ids[:, :40], attention_mask=mask[:, :40], cache=cache)
    twin = restored(restored(cache))
    assert twin.get_seq_length() == twin.align(ids, mask) == 40
    rest = {"input_ids": ids[:, 40:], "attention_mask": mask}
    found = family_model(model_type)(**rest, cache=twin).logits
    assert torch.equal(found, model(**rest, cache=cache).logits)


@pytest.mark.parametrize("mode", [{}, {"prompt_lookup_num_tokens": 2}])
@pytest.mark.parametrize("make", [warm, SinkwellCache])
def test_a_pickle_meets_its_model_in_generate_and_no_other_model(make, mode):
    cache, model = through_pickle(make(small_model())), small_model()
    with pytest.raises(sw.StateError, match="has not met its model"):
        cache.load("absent")
    with pytest.raises(sw.FormatError, match="rms_norm_eps"):
        small_model(rms_norm_eps=0.1).generate(IDS, cache=cache, max_new_tokens=5)
    call = {"input_ids": IDS[:, :30], "max_new_tokens": 5}
    assert torch.equal(model.generate(**call, **mode, cache=cache), model.generate(**call))


def test_a_deep_copy_of_a_model_with_its_cache_goes_on():
    model = small_model()
    twin, cache = copy.deepcopy((model, warm(model)))
    assert_close(twin(IDS[:, 40:], cache=cache).logits, model(IDS).logits[:, 40:])


def test_a_loop_of_ones_own_may_give_cache_position():
    model, ids = small_model(), random_ids(12, rows=2)
    mask = torch.ones_like(ids)
    mask[0, :3] = 0
    ours, stock = SinkwellCache(model), DynamicCache()
    assert not ours.is_initialized
    for columns in torch.arange(12).split([9, 1, 2]):
        call = {"attention_mask": mask[:, : columns[-1] + 1], "cache_position": columns}
        found, expected = (model(ids[:, columns], **call, cache=each) for each in (ours, stock))
        assert_close(found.logits[:, -1], expected.logits[:, -1])
    assert ours.is_initialized
    assert ours.layers[1].is_initialized


@pytest.mark.parametrize(
    "change",
    [
        lambda cache: cache.crop(-5),
        lambda cache: cache.crop(-40),
        lambda cache: cache.crop(-99),
        lambda cache: cache.reset(),
        lambda cache: cache.batch_repeat_interleave(2),
        lambda cache: cache.batch_select_indices([0, 0, 0]),
        lambda cache: cache.reorder_cache(torch.tensor([0])),
        lambda cache: cache.offload(0),
        lambda cache: cache.early_initialization(1, 2, 16, torch.float32, "cpu"),
    ],
)
def test_the_methods_of_a_cache_do_what_stocks_do(change):
    model = small_model()
    ours, stock = warm(model), model(IDS[:, :40]).cache
    for cache in (ours, stock):
        change(cache)
    for fact in ("__len__", "get_seq_length", "get_max_length"):
        assert getattr(ours, fact)() == getattr(stock, fact)()
    rest = IDS[:, 40:].repeat(max(ours.batch_size, 1), 1)
    assert_close(model(rest, cache=ours).logits, model(rest, cache=stock).logits)


@pytest.mark.parametrize(
    "touch",
    [
        lambda cache: setattr(cache.layers[0], "keys", torch.zeros(1, 2, 9, 16)),
        lambda cache: setattr(cache.layers[1], "values", None),
        lambda cache: cache.layers[0].reset(),
        lambda cache: cache.layers[0].crop(-1),
        lambda cache: cache.layers.__setitem__(0, None),
        lambda cache: setattr(cache, "layers", []),
        list,
    ],
)
def test_what_would_need_the_tensors_themselves_is_refused(touch):
    model = small_model()
    cache = warm(model)
    with pytest.raises(sw.StateError, match="lie in pages"):
        touch(cache)
    assert_close(model(IDS[:, 40:], cache=cache).logits, model(IDS).logits[:, 40:])


@pytest.mark.parametrize("mode", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 2}])
def test_a_model_generates_as_fine_tuning_leaves_it(mode):
    call = {"input_ids": IDS, "max_new_tokens": 5, **mode}
    expected = family_model("mixtral").generate(**call)
    model = family_model("mixtral", use_cache=False, output_router_logits=True)
    model.activation_checkpointing_enable()
    model.config.note_of_the_trainer = object()
    model.enable_input_require_grads()
    assert not model.generation_config.use_cache
    assert torch.equal(model.train().generate(**call, cache=warm(model)), expected)


def test_generate_without_a_cache_and_with_one_is_refused():
    model = small_model()
    with pytest.raises(sw.ArgumentError, match="use_cache=False"):
        model.generate(IDS, cache=SinkwellCache(model), use_cache=False, max_new_tokens=2)


@pytest.mark.parametrize("model_type", ["mixtral", "qwen2_moe", "gpt_oss"])
def test_router_logits_pass_through_chunks(model_type):
    model, ids = family_model(model_type, output_router_logits=True), random_ids(20, rows=2)
    found, expected = model(ids, cache=SinkwellCache(model, max_forward=7)), model(ids)
    assert_close((found.router_logits, found.aux_loss), (expected.router_logits, expected.aux_loss))


def forward_with(name):
    return lambda model, cache, x: model(**{"input_ids": IDS[:, 40:], name: x}, cache=cache)


def option(name):
    return lambda model, _, x: SinkwellCache(model, **{"window": 8, name: x})


def lookup_with(name):
    return lambda _, cache, x: SinkwellPrefixes(cache).lookup(**{"input_ids": IDS, name: x})


TAKERS = {
    **{f"forward {name}": forward_with(name) for name in ("input_ids", "attention_mask")},
    **{f"forward {name}": forward_with(name) for name in ("position_ids", "cache_position")},
    **{f"forward {name}": forward_with(name) for name in ("token_type_ids", "inputs_embeds")},
    **{name: option(name) for name in ("window", "sink_tokens", "storage", "streaming")},
    **{name: option(name) for name in ("rewind", "max_forward", "max_bytes")},
    **{f"lookup {name}": lookup_with(name) for name in ("input_ids", "marks", "namespace")},
    **{
        name: lambda _, cache, x, name=name: getattr(cache, name)(x)
        for name in ("align", "crop", "drafts", "save", "load", "batch_repeat_interleave")
    },
    "rows": lambda _, cache, x: cache.batch_select_indices(x),
    "metadata": lambda _, cache, x: cache.save("cache", metadata=x),
    "model": lambda _, __, x: SinkwellCache(x),
    "draft model": lambda _, __, x: SinkwellAssistant(x),
    "prefixes": lambda _, __, x: SinkwellPrefixes(x),
    "interval": lambda _, cache, x: SinkwellPrefixes(cache, interval=x),
    "insert": lambda _, cache, x: SinkwellPrefixes(cache).insert(cache, x),
}


@pytest.mark.parametrize("name", TAKERS)
def test_a_value_of_the_wrong_type_gets_a_refusal_and_changes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = small_model(num_hidden_layers=1)
    for wrong in (object(), 1.5, [["a"]], iter([None]), torch.nn.ReLU(), torch.full((1, 3), 0.5)):
        cache = warm(model)
        with pytest.raises(sw.Error):
            TAKERS[name](model, cache, copy.copy(wrong))
        assert cache.get_seq_length() == 40


def test_a_forward_that_hides_its_signature_is_refused_by_name():
    model = small_model()
    model.model.forward = lambda *args, **kwargs: None
    with pytest.raises(sw.ArgumentError, match="takes no cache"):
        SinkwellCache(model)
