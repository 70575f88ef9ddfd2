import copy
import functools
from pydoc_data.topics import topics

import pytest
import torch

from models import REAL_MODEL, continuous_texts, tokenizer_of, window_mask
from sinkwell.transformers import SinkwellAssistant, SinkwellCache
from transformers import AutoModelForCausalLM, pipeline


@functools.cache
def load(name):
    ids = tokenizer_of(name)(topics["types"][:12000], return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), ids


@pytest.fixture(scope="module")
def smollm():
    return load(REAL_MODEL)


@pytest.mark.parametrize("name", [REAL_MODEL, "distilbert/distilgpt2"])
def test_greedy_text_equals_stock(name):
    model, ids = load(name)
    # The prompt takes two chunks, and the text goes on across the border of a page.
    cache = SinkwellCache(model, storage="f32")
    found = model.generate(ids[:, :530], max_new_tokens=64, eos_token_id=None, cache=cache)
    # If stock would choose each token after those before it, it would write the same text.
    chosen = model(found[:, :-1], logits_to_keep=64).logits.argmax(-1)
    assert torch.equal(found[:, 530:], chosen)


STEPS = {"max_new_tokens": 4, "min_new_tokens": 4}
WITH_LOGITS = {"output_logits": True, "return_dict_in_generate": True, **STEPS}


@pytest.fixture
def eager(smollm):
    model, text = smollm
    model.set_attn_implementation("eager")
    yield model, text
    model.set_attn_implementation("sdpa")


def assert_like_eager(model, cache, **call):
    """Returns the text."""
    outputs = []
    for its_cache in ({"cache": cache}, {}):
        torch.manual_seed(0)
        outputs.append(model.generate(**call, **WITH_LOGITS, **its_cache))
    found, expected = outputs
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-3, rtol=0)
    assert cache.get_seq_length() == found.sequences.shape[1] - 1
    return found.sequences


@pytest.mark.parametrize(
    "mode", [{"num_beams": 2}, {"do_sample": True, "num_return_sequences": 2}], ids=str
)
def test_beams_and_samples_of_a_left_padded_batch_have_eager_logits(eager, mode):
    model, text = eager
    ids = text[:, :40].view(2, 20)
    mask = torch.ones_like(ids)
    mask[0, :7] = 0
    cache = SinkwellCache(model, max_forward=12)
    assert_like_eager(model, cache, input_ids=ids, attention_mask=mask, **mode)


def test_a_second_turn_a_copy_and_an_edit_have_eager_logits(eager):
    model, text = eager
    cache = SinkwellCache(model)
    first = assert_like_eager(model, cache, input_ids=text[:, :20])
    second = torch.cat([first, text[:, 100:105]], 1)
    assert_like_eager(model, copy.deepcopy(cache), input_ids=second)
    second[0, 15] += 1
    assert cache.align(second) == 15
    assert_like_eager(model, cache, input_ids=second)


def test_a_pipeline_and_continuous_batching_give_eager_text(eager):
    model, text = eager
    write = pipeline("text-generation", model, tokenizer=tokenizer_of())
    cache, greedy = SinkwellCache(model), {"do_sample": False, **STEPS}
    assert write("The capital of", cache=cache, **greedy) == write("The capital of", **greedy)
    assert cache.get_seq_length() == 3 + 3

    prompts = [text[0, :40].tolist(), text[0, 50:60].tolist()]
    expected = [model.generate(torch.tensor([ids]), **STEPS)[0, -4:].tolist() for ids in prompts]
    model.set_attn_implementation("sinkwell")
    assert continuous_texts(model, prompts, 4) == expected


def test_speculation_gives_plain_greedy_text_past_the_window_in_two_turns(smollm):
    model, text = smollm
    ids = torch.cat([text[:, :100], text[:, 60:80]], 1)
    plain, cache = (SinkwellCache(model, window=60) for _ in range(2))
    # With a narrower window than its own, the model is a draft model that is sometimes wrong.
    assistant = SinkwellAssistant(model, window=12)
    for mode in ({"prompt_lookup_num_tokens": 6}, {"assistant_model": assistant}):
        call = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 12, "min_new_tokens": 12}
        found = model.generate(ids, cache=cache, **call, **mode)
        assert torch.equal(found, model.generate(ids, cache=plain, **call))
        ids = torch.cat([found, text[:, 200:210]], 1)


def losses(model, ids, **call):
    logits = model(ids[:, :-1], **call).logits[0]
    return torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none")


def test_sink_tokens_keep_the_loss_down_in_flat_memory(smollm):
    model, ids = smollm[0], smollm[1][:, :513]
    caches = [SinkwellCache(model, sink_tokens=n, window=128 - n, max_forward=300) for n in (4, 0)]
    with_sinks, without = (losses(model, ids, cache=cache) for cache in caches)
    assert without[256:].mean() > with_sinks[256:].mean() + 0.5
    # 30 layers x 3 heads x 128 channels x 4 bytes, for 128 + 64 tokens and three pages of rounding.
    assert caches[0].bytes_in_use <= 30 * 3 * 128 * 4 * (128 + 64 + 3 * 64)

    # Without sink tokens streaming changes no distance, so stock attention under a mask is exact.
    stock = losses(model, ids, attention_mask=window_mask(512, 0, 128))
    torch.testing.assert_close(without, stock, atol=1e-2, rtol=0)


def test_each_prompt_of_a_pipeline_gets_its_own_answer(smollm):
    write = pipeline("text-generation", smollm[0], tokenizer=tokenizer_of())
    prompts = [
        "The capital of Germany is",
        "The capital of Japan, as every child in that country knows, is",
    ]
    call = {"max_new_tokens": 2, "do_sample": False, "return_full_text": False}
    found = write(prompts, cache=SinkwellCache(write.model, window=1020), **call)
    assert [each[0]["generated_text"] for each in found] == [" Berlin.", " Tokyo."]


def test_generate_may_be_given_a_tokenizer_for_stop_strings(smollm):
    model, tokenizer = smollm[0], tokenizer_of()
    call = {**tokenizer("one, two, three,", return_tensors="pt"), "stop_strings": ["five"]}
    found = model.generate(
        **call, tokenizer=tokenizer, max_new_tokens=9, cache=SinkwellCache(model)
    )
    assert tokenizer.decode(found[0]) == "one, two, three, four, five"
