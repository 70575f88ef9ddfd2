import copy
import logging
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sinkwell as sw
from models import assert_close, random_ids, small_model
from sinkwell.transformers import SinkwellCache


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"num_beams": 3},
        {"do_sample": True, "num_return_sequences": 2},
        {"prefill_chunk_size": 7},
    ],
)
def test_generate_gives_stock_text_for_a_left_padded_batch(model_type, mode):
    model, ids = small_model(model_type), random_ids(30, rows=2)
    mask = torch.ones_like(ids)
    mask[:, :8] = mask[0, :11] = 0

    def generate(**cache):
        torch.manual_seed(0)
        return model.generate(ids, attention_mask=mask, max_new_tokens=50, **mode, **cache)

    assert torch.equal(generate(cache=SinkwellCache(model, max_forward=16)), generate())


def test_prompt_lookup_gives_plain_greedy_text_past_the_window():
    model, ids = small_model(), random_ids(20).repeat(1, 4)

    def generate(**mode):
        cache = SinkwellCache(model, window=16)
        return model.generate(ids, max_new_tokens=100, cache=cache, **mode)

    assert torch.equal(generate(prompt_lookup_num_tokens=5), generate())


def test_the_warning_about_the_context_length_is_dropped_only_when_streaming(caplog):
    model = small_model(max_position_embeddings=20)
    caplog.set_level(logging.WARNING, "transformers")
    logging.getLogger("transformers").addHandler(caplog.handler)
    for streaming in (True, False):
        logging.Logger.warning_once.cache_clear()
        cache = SinkwellCache(model, window=8, streaming=streaming)
        model.generate(random_ids(5), max_new_tokens=30, cache=cache)
        assert ("predefined maximum length" in caplog.text) != streaming
    logging.getLogger("transformers").removeHandler(caplog.handler)


def test_crop_goes_back_64_tokens_in_every_row_or_in_none():
    model, ids = small_model(), random_ids(200, rows=2)
    mask = torch.ones_like(ids)
    mask[0, 150:170] = 0
    cache = SinkwellCache(model, window=16)
    expected = model(ids, attention_mask=mask, cache=cache).logits
    with pytest.raises(sw.ArgumentError, match="only 64"):
        cache.crop(-65)
    cache.crop(0)
    assert cache.get_seq_length() == 200
    cache.crop(torch.tensor(-64))
    again = model(ids[:, 136:], attention_mask=mask, cache=cache).logits
    assert_close(again, expected[:, 136:])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_fork_and_reset_empties(duplicate):
    model, ids = small_model(), random_ids(70)
    cache = SinkwellCache(model)
    model(ids[:, :64], cache=cache)
    held = cache.bytes_in_use
    twin = duplicate(cache)
    cache.reset()
    assert (cache.get_seq_length(), twin.bytes_in_use) == (0, held)
    assert_close(model(ids[:, 64:], cache=twin).logits, model(ids).logits[:, 64:])


@pytest.mark.parametrize("mode", [{"num_beams": 4}, {"do_sample": True, "num_return_sequences": 4}])
@pytest.mark.parametrize("held", [0, 100])
def test_a_prompt_is_read_and_stored_once_for_all_its_continuations(mode, held):
    model, ids = small_model(), random_ids(128)
    cache = SinkwellCache(model)
    if held:
        model(ids[:, :held], cache=cache)
    read = []
    model.model.norm.register_forward_hook(lambda _, states, __: read.append(states[0].shape[1]))

    def generate(**cache):
        torch.manual_seed(0)
        return model.generate(ids, max_new_tokens=3, **mode, **cache)

    found = generate(cache=cache)
    assert read == [128 - held, 4, 4]
    # In each of 2 layers, the prompt's 2 pages and a page for each row, of 64 x 256 bytes.
    assert cache.bytes_in_use <= 2 * (2 + 4) * 64 * 256
    assert torch.equal(found, generate())


class LargestFloats(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            self.size = max(self.size, result.numel())
        return result


def test_no_tensor_of_floats_and_no_cache_grows_with_the_prompt():
    model = small_model(num_hidden_layers=1)

    def sizes(tokens):
        cache = SinkwellCache(model, window=16, max_forward=128)
        with LargestFloats() as largest:
            model.generate(random_ids(tokens), max_new_tokens=2, cache=cache)
        return largest.size, cache.bytes_in_use

    assert sizes(2048) == sizes(256)


def test_the_older_name_of_the_argument_works_too():
    model, ids = small_model(), random_ids(20)
    cache = SinkwellCache(model)
    with warnings.catch_warnings(action="ignore"):
        found = model.generate(ids, max_new_tokens=5, past_key_values=cache)
    assert cache.get_seq_length() == 24
    assert torch.equal(found, model.generate(ids, max_new_tokens=5))
