"""Each family, as a small random model, against its own eager attention."""

import copy
import gc

import pytest
import torch

import sinkwell as sw
from models import FAMILY_SETTINGS, assert_close, family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache
from transformers import AutoConfig, AutoModelForCausalLM, LlamaModel, SiglipVisionConfig

CANNOT_STREAM = {
    "gpt2": "learned positions",
    "llama4_text": "scales its queries",
}
ALL_SLIDING = ("mistral", "mixtral", "phi3", "qwen3_moe")
GEMMA4 = FAMILY_SETTINGS["gemma3n_text"] | {"global_head_dim": 32}
each_family = pytest.mark.parametrize("model_type", FAMILY_SETTINGS)


def logits_in_pieces(model, cache, ids, pieces):
    return torch.cat([model(part, cache=cache).logits for part in ids.split(pieces, 1)], 1)


def left_padded(ids):
    mask = torch.ones_like(ids)
    mask[0, :11] = 0
    return {"input_ids": ids, "attention_mask": mask}


@each_family
def test_logits_match_past_the_window_and_the_model_is_left_as_it_was(model_type):
    model, ids = family_model(model_type), random_ids(150, rows=2)
    expected = model(ids, use_cache=False).logits
    for pieces in (150, [1] * 25 + [110] + [1] * 15):
        cache = SinkwellCache(model, max_forward=37)
        assert_close(logits_in_pieces(model, cache, ids, pieces), expected)
    assert torch.equal(model(ids, use_cache=False).logits, expected)
    assert model.config._attn_implementation == "eager"


@each_family
def test_a_padded_row_is_read_as_if_it_were_alone(model_type):
    model, ids = family_model(model_type), random_ids(50, rows=3)
    found = model(**left_padded(ids), cache=SinkwellCache(model, max_forward=8)).logits
    assert_close(found[:1, 11:], model(ids[:1, 11:]).logits)
    assert_close(found[1:], model(ids[1:]).logits)


@each_family
def test_streaming_rotates_each_layer_as_the_model_would_or_is_refused(model_type):
    model, ids = family_model(model_type), random_ids(150)
    # A window that hides nothing more than the model's own do.
    options = {"window": 9 if model_type in ALL_SLIDING else 150, "sink_tokens": 0}
    if model_type in CANNOT_STREAM:
        with pytest.raises(sw.ArgumentError, match=CANNOT_STREAM[model_type]):
            SinkwellCache(model, **options)
        options["streaming"] = False
    assert_close(model(ids, cache=SinkwellCache(model, **options)).logits, model(ids).logits)


@pytest.mark.parametrize("model_type", ["gemma3n_text", "gpt_oss", "deepseek_v3", "qwen3_next"])
def test_beams_of_a_padded_batch_give_stock_text(model_type):
    model = family_model(model_type)
    call = left_padded(random_ids(30, rows=2)) | {"max_new_tokens": 12, "num_beams": 2}
    assert torch.equal(model.generate(**call, cache=SinkwellCache(model)), model.generate(**call))


def test_a_latent_is_stored_once_and_a_shared_layer_not_at_all():
    for model_type, numbers in (("deepseek_v3", 2 * (24 + 8)), ("gemma3n_text", 2 * 2 * 32)):
        model = family_model(model_type)
        cache = SinkwellCache(model)
        model(random_ids(64), cache=cache)
        assert cache.bytes_in_use == 64 * numbers * 4


def test_a_latent_is_stored_expanded_once_its_expansion_has_an_adapter():
    model, ids = family_model("deepseek_v3"), random_ids(20)
    cache = SinkwellCache(model)
    attention = model.model.layers[1].self_attn
    attention.kv_b_proj = torch.nn.Sequential(attention.kv_b_proj, torch.nn.Tanh())
    assert_close(logits_in_pieces(model, cache, ids, [15, 1, 4]), model(ids).logits)
    with pytest.raises(sw.ArgumentError, match="another form"):
        cache.to_dynamic()


def with_towers(model_type):
    text = family_model(f"{model_type}_text").config.to_dict()
    config = AutoConfig.for_model(model_type, text_config=text, mm_tokens_per_image=4)
    # It stands in for Gemma 3n's own too, which needs another package and never runs here.
    sizes = dict.fromkeys(("hidden_size", "intermediate_size", "image_size"), 16)
    extra = {"vocab_offset": 97, "vocab_size": 2, "rms_norm_eps": 1e-6}
    vars(config)["vision_config"] = SiglipVisionConfig(
        num_hidden_layers=1, num_attention_heads=2, patch_size=8, **sizes, **extra
    )
    if model_type == "gemma3n":
        config.audio_config.update({"hidden_size": 16, "conf_num_hidden_layers": 1})
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


@pytest.mark.parametrize("model_type", ["gemma3", "gemma3n"])
def test_a_model_with_an_image_tower_reads_text(model_type):
    model, ids = with_towers(model_type), random_ids(40)
    call = {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "max_new_tokens": 10}
    cache = SinkwellCache(model, window=100, max_forward=16)
    assert torch.equal(model.generate(**call, cache=cache), model.generate(**call))
    assert cache.align(ids) == 39


@pytest.mark.parametrize("prompt", [20, 40])
@pytest.mark.parametrize("rope", ["default", "longrope"])
def test_phi3_keeps_the_cache_when_the_text_outgrows_its_first_context_length(rope, prompt):
    factors = {"short_factor": [1.0] * 8, "long_factor": [3.0] * 8} if rope == "longrope" else {}
    model = small_model(
        "phi3",
        hidden_size=64,
        original_max_position_embeddings=30,
        rope_parameters={"rope_type": rope, "rope_theta": 1e4, **factors},
    )
    call = {"input_ids": random_ids(prompt), "max_new_tokens": 20}
    expected = model.generate(**call, use_cache=False)
    cache = SinkwellCache(model)
    assert torch.equal(model.generate(**call, cache=cache), expected)
    assert cache.get_seq_length() == prompt + 19
    del cache
    gc.collect()
    assert "prepare_inputs_for_generation" not in vars(model)


def test_a_recurrent_state_is_forked_and_survives_a_failure_but_cannot_go_back():
    model, ids = family_model("qwen3_next"), random_ids(40)
    expected = model(ids).logits[:, 20:]
    cache = SinkwellCache(model)
    model(ids[:, :20], cache=cache)
    model(ids[:, 5:], cache=copy.copy(cache))
    with (
        model.model.norm.register_forward_hook(lambda *_: 1 / 0),
        pytest.raises(ZeroDivisionError),
    ):
        model(ids[:, 5:], cache=cache)
    lookup = {"prompt_lookup_num_tokens": 3, "max_new_tokens": 5}
    for refused, words in (
        (lambda: cache.crop(-1), "cannot go back"),
        (lambda: cache.align(ids[:, :15]), "cannot go back"),
        (lambda: cache.drafts(sw.Tree([-1, 0, 0])), "as a chain"),
        (lambda: model.generate(ids, cache=cache, **lookup), "drafts back"),
    ):
        with pytest.raises(sw.ArgumentError, match=words):
            refused()
    assert cache.align(ids) == 20
    assert_close(model(ids[:, 20:], cache=cache).logits, expected)


def test_a_model_that_cuts_its_own_columns_gives_the_last_logits():
    model, ids = small_model("gemma4_text", **GEMMA4), random_ids(50, rows=2)
    last = model(ids, cache=SinkwellCache(model, max_forward=47), logits_to_keep=5).logits
    assert_close(last, model(ids).logits[:, -5:])


def test_a_model_whose_own_code_attends_otherwise_is_refused():
    class Bidirectional(LlamaModel):
        def forward(self, input_ids, cache=None, **arguments):
            mask = torch.zeros(1, 1, input_ids.shape[1], input_ids.shape[1])
            return super().forward(input_ids, mask, cache=cache, **arguments)

    with pytest.raises(sw.ArgumentError, match="mask of its own"):
        SinkwellCache(Bidirectional(small_model().config).eval())
