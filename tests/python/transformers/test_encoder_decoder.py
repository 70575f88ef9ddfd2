"""Models with an encoder, against transformers' own cache."""

import copy
import functools
import pickle

import pytest
import torch

import sinkwell as sw
from models import assert_close, random_ids
from sinkwell.transformers import SinkwellAssistant, SinkwellCache
from sweep.small_models import small_config, small_model
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
    AutoProcessor,
    VisionEncoderDecoderConfig,
    VisionEncoderDecoderModel,
)

IDS = {"decoder_start_token_id": 2, "eos_token_id": 96, "pad_token_id": 0}
each_model = pytest.mark.parametrize("kind", ["bart", "whisper", "trocr"])


@functools.cache
def model_of(kind):
    if kind == "bart":
        return small_model(kind, AutoModelForSeq2SeqLM, **IDS)
    if kind == "whisper":
        sizes = {"num_mel_bins": 8, "max_source_positions": 70, "begin_suppress_tokens": None}
        return small_model(kind, AutoModelForSpeechSeq2Seq, **IDS, **sizes)
    torch.manual_seed(0)
    encoder = small_config("vit", image_size=72, patch_size=8, hidden_size=32)
    decoder = small_config("trocr", init_std=0.15, **IDS)
    config = VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder, **IDS)
    return VisionEncoderDecoderModel(config).eval()


def source(kind, rows, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if kind == "whisper":
        return {"input_features": torch.randn(rows, 8, 140, generator=generator)}
    if kind == "trocr":
        return {"pixel_values": torch.randn(rows, 3, 72, 72, generator=generator)}
    mask = torch.ones(rows, 70, dtype=torch.long)
    mask[0, 40:] = 0
    return {
        "input_ids": torch.randint(3, 90, (rows, 70), generator=generator),
        "attention_mask": mask,
    }


@each_model
def test_chunks_and_decode_give_stock_logits(kind):
    model, given, ids = model_of(kind), source(kind, 2), random_ids(40, rows=2)
    cache = SinkwellCache(model, max_forward=7)
    pieces = ids.split([20, 1, 1, 18], 1)
    found = [model(**given, decoder_input_ids=piece, cache=cache).logits for piece in pieces]
    assert_close(torch.cat(found, 1), model(**given, decoder_input_ids=ids).logits)


@each_model
@pytest.mark.parametrize("beams", [1, 3])
def test_generate_gives_stock_text_for_each_new_input(kind, beams):
    model = model_of(kind)
    cache = SinkwellCache(model)
    for rows, seed in ((2, 0), (2, 1), (1, 2)):
        call = source(kind, rows, seed) | {"max_new_tokens": 8, "num_beams": beams}
        assert torch.equal(model.generate(**call, cache=cache), model.generate(**call))


@pytest.mark.parametrize(("storage", "width"), [("f32", 4), ("f16", 2)])
def test_beams_share_the_encoders_keys_in_the_caches_storage(storage, width):
    model = model_of("trocr")
    cache = SinkwellCache(model, storage=storage)
    model.generate(**source("trocr", 1), cache=cache, num_beams=5, max_new_tokens=1)
    # In each of 4 layers, two pages for 82 patches and one for the text, of 2 x 64 numbers a token.
    assert cache.bytes_in_use == 4 * 3 * 64 * 128 * width


def test_quantised_keys_of_the_encoder_are_close():
    model, given, ids = model_of("bart"), source("bart", 2), random_ids(9, rows=2)
    expected = model(**given, decoder_input_ids=ids).logits
    found = model(**given, decoder_input_ids=ids, cache=SinkwellCache(model, storage="int8")).logits
    assert 0 < (found - expected).norm() < 0.02 * expected.norm()


def test_a_text_goes_on_only_with_its_own_input_and_cannot_be_kept(tmp_path):
    model, ids = model_of("bart"), random_ids(6)
    cache = SinkwellCache(model)
    expected = model(**source("bart", 1), decoder_input_ids=ids, cache=cache).logits
    with pytest.raises(sw.StateError, match="another input of the encoder"):
        model(**source("bart", 1, seed=1), decoder_input_ids=ids, cache=cache)
    for keep in (pickle.dumps, lambda _: cache.save(tmp_path / "text"), SinkwellCache.to_dynamic):
        with pytest.raises(sw.ArgumentError, match="encoder's output"):
            keep(cache)
    fork = copy.copy(cache)
    fork.crop(-2)
    found = model(**source("bart", 1), decoder_input_ids=ids[:, 4:], cache=fork).logits
    assert_close(found, expected[:, 4:])


def test_whisper_returns_the_keys_that_its_own_cache_would_hold():
    model = model_of("whisper")
    call = source("whisper", 2) | {"max_new_tokens": 4, "return_dict_in_generate": True}
    found, stock = model.generate(**call, cache=SinkwellCache(model)), model.generate(**call)
    assert torch.equal(found.sequences, stock.sequences)
    for ours, theirs in zip(found.past_key_values, stock.past_key_values, strict=True):
        assert_close(ours, theirs)


def test_t5_is_refused_for_its_bias_and_sent_to_the_attention_by_name():
    with pytest.raises(sw.ArgumentError, match=r'position_bias.*attn_implementation="sinkwell"'):
        SinkwellCache(small_model("t5", AutoModelForSeq2SeqLM, decoder_start_token_id=0))


def test_the_real_whisper_writes_stocks_text_with_five_beams_in_a_third_of_the_memory():
    name = "openai/whisper-tiny"
    model = AutoModelForSpeechSeq2Seq.from_pretrained(name)
    tone = torch.sin(torch.arange(32000.0) ** 1.5 / 900).numpy()
    call = dict(AutoProcessor.from_pretrained(name)(tone, sampling_rate=16000, return_tensors="pt"))
    call |= {"num_beams": 5, "max_new_tokens": 6, "language": "en"}
    cache = SinkwellCache(model)
    assert torch.equal(model.generate(**call, cache=cache), model.generate(**call))
    # Stock holds 4 layers of 1,500 keys and values of 384 floats for each beam.
    assert 0 < cache.bytes_in_use < 5 * 4 * 1500 * 2 * 384 * 4 / 3


def test_a_draft_model_with_a_cache_of_its_own_does_not_change_the_text():
    model = model_of("bart")
    draft = SinkwellAssistant(copy.deepcopy(model))
    for seed in (0, 1):
        call = source("bart", 1, seed) | {"max_new_tokens": 8}
        found = model.generate(**call, cache=SinkwellCache(model), assistant_model=draft)
        assert torch.equal(found, model.generate(**call))
