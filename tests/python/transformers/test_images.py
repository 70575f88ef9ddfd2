"""Models with towers, against their own eager attention over the whole input."""

import copy
import functools
import pickle

import pytest
import torch

import sinkwell as sw
from media_models import SETTINGS, TOKENS, media_inputs, media_model
from models import assert_close, random_ids
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

each_model = pytest.mark.parametrize("model_type", SETTINGS)
# One with spans and windows, and one with positions on several axes.
two_models = pytest.mark.parametrize("model_type", ["gemma3", "qwen3_vl"])
model_of = functools.cache(media_model)
GREEDY = {
    "max_new_tokens": 4,
    "min_new_tokens": 4,
    "output_logits": True,
    "return_dict_in_generate": True,
}


def generated(model, inputs, **call):
    return torch.stack(model.generate(**inputs, **GREEDY, **call).logits)


def chunks_read(model):
    lengths = []
    layer = model.get_decoder().layers[0]
    hook = layer.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    return lengths, hook


@each_model
def test_images_in_chunks_and_the_text_after_them_give_stock_logits(model_type):
    model = model_of(model_type)
    inputs = media_inputs(model, [5, "cat", 9, "dog", 20])
    expected = model(**inputs, use_cache=False).logits
    first = media_inputs(model, [5, "cat", 9, "dog", 12])
    cache = SinkwellCache(model, max_forward=25)
    found = [model(**first, cache=cache).logits]
    model(**media_inputs(model, ["bird"]))  # which some models remember
    for piece in inputs["input_ids"][:, -8:].split([1, 1, 6], 1):
        found.append(model(piece, cache=cache).logits)
    assert_close(torch.cat(found, 1), expected)


@each_model
def test_generate_gives_stock_logits_for_a_padded_batch_and_for_text_alone(model_type):
    model = model_of(model_type)
    cache = SinkwellCache(model, max_forward=25)
    for rows in (([3, "cat", 14], [10, "dog", 2]), ([30],)):
        inputs = media_inputs(model, *rows)
        assert_close(generated(model, inputs, cache=cache), generated(model, inputs))


@two_models
def test_beams_read_an_image_once(model_type):
    model = model_of(model_type)
    inputs = media_inputs(model, [3, "cat", 4]) | {"num_beams": 3, "max_new_tokens": 5}
    expected = model.generate(**inputs)
    lengths, hook = chunks_read(model)
    with hook:
        assert torch.equal(model.generate(**inputs, cache=SinkwellCache(model)), expected)
    assert lengths[0] == 25


def test_no_chunk_cuts_a_span_and_one_that_is_too_long_is_refused():
    model = model_of("gemma3")
    inputs = media_inputs(model, [10, "cat", 3, "dog", 30])
    lengths, hook = chunks_read(model)
    with hook:
        generated(model, inputs, cache=SinkwellCache(model, max_forward=20), prefill_chunk_size=7)
    assert lengths == [11, 20, 20, 20, 8, 1, 1, 1]
    cache = SinkwellCache(model, max_forward=TOKENS - 1)
    with pytest.raises(sw.ArgumentError, match="max_forward=16 or more"):
        model(**inputs, cache=cache)
    assert cache.get_seq_length() == 0


@two_models
def test_a_second_image_can_be_appended(model_type):
    model = model_of(model_type)
    whole, first = (media_inputs(model, row) for row in ([5, "cat", 9, "dog", 3], [5, "cat", 9]))
    second = media_inputs(model, ["dog", 3]) | {"input_ids": whole["input_ids"][:, 32:]}
    cache = SinkwellCache(model)
    model(**first, cache=cache)
    found = model(**second | {"attention_mask": None}, cache=cache).logits
    assert_close(found, model(**whole).logits[:, 32:])


@two_models
def test_generate_keeps_the_same_image_and_reads_another_afresh(model_type):
    model = model_of(model_type)
    cache = SinkwellCache(model)
    for row, read in (
        ([5, "cat", 9], 32),
        ([5, "cat", 6], 1),
        ([5, "cat", 6, "dog", 2], 20),
        ([5, "dog", 6], 23),
        ([5], 1),
        ([5, "cat"], 18),
    ):
        inputs = media_inputs(model, row)
        expected = generated(model, inputs)
        lengths, hook = chunks_read(model)
        with hook:
            assert_close(generated(model, inputs, cache=cache), expected)
        assert lengths[0] == read


@two_models
def test_a_file_a_pickle_and_a_crop_keep_the_image_and_the_positions_after_it(model_type, tmp_path):
    model = model_of(model_type)
    inputs, cache = media_inputs(model, [5, "cat", 9]), SinkwellCache(model)
    expected = model(**inputs, cache=cache).logits[:, -3:]
    cache.save(tmp_path / "cat")
    loaded = SinkwellCache(model)
    loaded.load(tmp_path / "cat")
    for each in (copy.copy(loaded), pickle.loads(pickle.dumps(cache))):
        each.crop(-3)
        assert_close(model(inputs["input_ids"][:, -3:], cache=each).logits, expected)
    other = media_inputs(model, [5, "dog", 12])
    assert_close(generated(model, other, cache=loaded), generated(model, other))


@two_models
def test_an_image_is_part_of_a_prefixs_key(model_type):
    model = model_of(model_type)
    prefixes = SinkwellPrefixes(SinkwellCache(model), interval=2)
    first = media_inputs(model, [5, "cat", 9])
    cache = prefixes.lookup(**first)
    model(**first, cache=cache)
    prefixes.insert(cache)
    for row, kept in (([5, "cat", 14], 32), ([5, "dog", 14], 6)):
        inputs = media_inputs(model, row)
        cache = prefixes.lookup(**inputs)
        assert kept - 6 <= cache.get_seq_length() <= kept
        assert_close(generated(model, inputs, cache=cache), generated(model, inputs))
    cache = prefixes.lookup(**media_inputs(model, [5, "cat", 14]))
    expected = model(**media_inputs(model, [5, "cat", 14])).logits[:, 32:]
    assert_close(
        model(media_inputs(model, [5, "cat", 14])["input_ids"][:, 32:], cache=cache).logits,
        expected,
    )
    assert prefixes.lookup(first["input_ids"]).get_seq_length() <= 6


def test_images_stream_where_they_have_one_axis_of_positions():
    for model_type in ("gemma3", "gemma4", "llava"):
        model = model_of(model_type)
        inputs = media_inputs(model, [5, "cat", 9])
        cache = SinkwellCache(model, window=100)
        assert_close(model(**inputs, cache=cache).logits, model(**inputs).logits)
    model = model_of("qwen3_vl")
    cache, text = SinkwellCache(model, window=100), {"input_ids": random_ids(20) % 90}
    assert_close(generated(model, text, cache=cache), generated(model, text))
    with pytest.raises(sw.ArgumentError, match="streaming=False"):
        generated(model, media_inputs(model, [5, "cat", 9]), cache=cache)


def test_an_image_does_not_pass_through_a_dynamic_cache_that_cannot_describe_it():
    model = model_of("qwen3_vl")
    inputs, cache = media_inputs(model, [5, "cat", 9]), SinkwellCache(model)
    stock = model(**inputs, use_cache=True).past_key_values
    with pytest.raises(sw.ArgumentError, match="image tokens"):
        SinkwellCache.from_dynamic(model, stock, inputs["input_ids"])
    model(**inputs, cache=cache)
    with pytest.raises(sw.ArgumentError, match="shifted the positions"):
        cache.to_dynamic()


def test_a_failure_in_a_later_row_leaves_the_cache_as_it_was():
    model = model_of("llava")
    cache, calls = SinkwellCache(model), iter([1, 0])
    model(random_ids(4, rows=2) % 90, cache=cache)
    inputs = media_inputs(model, [2, "cat"], [2, "dog"]) | {"attention_mask": None}
    hook = model.get_decoder().norm.register_forward_hook(lambda *_: 1 / next(calls) and None)
    with hook, pytest.raises(ZeroDivisionError):
        model(**inputs, cache=cache)
    assert cache.get_seq_length() == 4


@pytest.mark.parametrize("model_type", ["gemma3", "llava", "qwen3_vl"])
@pytest.mark.parametrize("more", [[6], [6, "dog", 2]])
def test_a_later_turn_may_leave_out_the_images_that_the_cache_has_read(model_type, more):
    model = model_of(model_type)
    cache, whole = SinkwellCache(model), media_inputs(model, [5, "cat", 9, *more])
    model(**media_inputs(model, [5, "cat", 9]), cache=cache)
    later = {name: each for name, each in whole.items() if name.endswith(("_ids", "_mask"))}
    later = media_inputs(model, more) | later
    if model_type == "qwen3_vl" and "dog" in more:
        with pytest.raises(sw.ArgumentError, match="all its images"):
            generated(model, later, cache=cache)
        later = whole
    assert_close(generated(model, later, cache=cache), generated(model, whole))


def test_an_image_that_is_left_out_but_must_be_read_again_is_asked_for():
    model = model_of("llava")
    cache = SinkwellCache(model, window=8, rewind=2)
    model(**media_inputs(model, [5, "cat", 20]), cache=cache)
    earlier = media_inputs(model, [5, "cat", 3])
    with pytest.raises(sw.ArgumentError, match="with all its images"):
        model.generate(earlier["input_ids"], cache=cache, max_new_tokens=1)
    with pytest.raises(ValueError, match="do not match"):
        generated(model, earlier | {"pixel_values": torch.rand(2, 3, 32, 32)}, cache=cache)
    assert cache.get_seq_length() == 43


def test_the_shift_that_qwen_keeps_for_its_own_cache_is_left_alone():
    model = model_of("qwen3_vl")
    model(**media_inputs(model, ["cat", "dog"]))
    before = model.model.rope_deltas.clone()
    generated(model, media_inputs(model, ["cat"]), cache=SinkwellCache(model))
    assert torch.equal(model.model.rope_deltas, before)


def test_a_compiled_model_gets_the_class_of_output_that_its_head_reads():
    model, inputs = media_model("qwen3_5"), {"input_ids": random_ids(9) % 90}
    expected = model(**inputs).logits
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(**inputs, cache=SinkwellCache(model)).logits, expected)
