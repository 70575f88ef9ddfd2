"""What the probe learns, when it runs, and that it leaves no trace."""

import copy

import pytest
import torch

import sinkwell as sw
from models import (
    FAMILY_SETTINGS,
    LONG_ROPE,
    assert_close,
    family_model,
    random_ids,
    small_model,
    tokens_read,
    window_mask,
)
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._model.config import own_layers
from sinkwell.transformers._probe import learning
from sweep import small_models
from transformers import LlamaModel

DYNAMIC = {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}


@pytest.fixture
def probes(monkeypatch):
    """Gains an entry for each probe."""
    seen, survey = [], learning.survey
    monkeypatch.setattr(learning, "survey", lambda twin: seen.append(1) or survey(twin))
    return seen


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("mistral", {"sliding_window": 100_003}),
        ("llama4_text", {"attention_chunk_size": 8192}),
        ("gemma3n_text", {}),
        ("deepseek_v3", {}),
        ("qwen3_next", {}),
    ],
)
def test_it_finds_the_layers_of_the_config_however_wide_their_windows(model_type, settings):
    model = family_model(model_type, **settings)
    assert list(learning.profile_of(model).layers) == own_layers(model.config, "f32")


@pytest.mark.parametrize("model_type", FAMILY_SETTINGS)
def test_rows_are_packed_unless_the_model_has_a_state_or_reads_the_caches_length(model_type):
    packs = learning.profile_of(family_model(model_type)).packs
    assert packs == (model_type not in ("llama4_text", "qwen3_next"))


@pytest.mark.parametrize("settings", [DYNAMIC, LONG_ROPE])
def test_a_rope_that_follows_the_length_does_not_keep_rows_apart(settings):
    assert learning.profile_of(small_model(**settings)).packs


def test_it_leaves_the_model_its_hooks_and_the_random_state_as_they_were():
    model = small_model(attention_dropout=0.5, **DYNAMIC).train()
    model(random_ids(300))  # which changes the frequencies
    read, before = tokens_read(model), copy.deepcopy(dict(model.named_buffers()))
    model.model.layers[0].register_forward_hook(lambda *_: 1 / 0)
    random_state = torch.get_rng_state()
    with torch.enable_grad():
        SinkwellCache(model)
        assert torch.is_grad_enabled()
    assert read == []
    assert all(module.training for module in model.modules())
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(dict(model.named_buffers()), before, atol=0, rtol=0)


def test_a_model_is_probed_again_only_when_it_has_become_another(probes):
    model, ids = small_model("mistral", sliding_window=9), random_ids(30)
    for options in ({}, {"window": 5}, {"storage": "int8"}):
        model(ids, cache=SinkwellCache(model, **options))
    model.model.norm.weight += 1
    model(ids, cache=SinkwellCache(model))
    assert len(probes) == 1
    model.config.sliding_window = 4
    assert_close(model(ids, cache=SinkwellCache(model)).logits, model(ids).logits)
    assert len(probes) == 2


def test_a_norm_after_the_rotation_stops_a_stream_once_its_weights_are_uneven():
    model, ids = small_model("hunyuan_v1_dense"), random_ids(30)
    cache = SinkwellCache(model, window=40)
    assert_close(model(ids, cache=cache).logits, model(ids).logits)
    model.model.layers[1].self_attn.key_layernorm.weight[:4] = 3
    cache.reset()
    with pytest.raises(sw.ArgumentError, match="a norm after it"):
        model(ids, cache=cache)


@pytest.mark.parametrize("model_type", ["deepseek_v3", "gemma4_text", "cohere", "nanochat"])
def test_a_stream_sees_what_a_short_text_of_its_sink_tokens_and_window_shows(model_type):
    """With one layer, a key depends on its own token alone."""
    kinds = {"layer_types": ["full_attention"]} if model_type == "gemma4_text" else {}
    model, ids = small_models.small_model(model_type, num_hidden_layers=1, **kinds), random_ids(400)
    found = model(ids, cache=SinkwellCache(model, window=20, sink_tokens=3)).logits
    assert_close(found[:, -1], model(torch.cat([ids[:, :3], ids[:, -20:]], 1)).logits[:, -1])


def test_a_window_without_streaming_is_imposed_on_a_model_that_spells_its_attention_out():
    model, ids = small_models.small_model("xglm"), random_ids(40)
    cache = SinkwellCache(model, window=6, sink_tokens=2, streaming=False)
    expected = model(ids, attention_mask=window_mask(40, 2, 6), use_cache=False).logits
    assert_close(model(ids, cache=cache).logits, expected)


def test_a_state_that_a_model_keeps_outside_the_cache_fails_the_trial():
    class Smoothed(LlamaModel):
        """Each token gets the embedding of the one before it too."""

        def forward(self, input_ids, cache=None, position_ids=None, **arguments):
            own = self.embed_tokens(input_ids)
            goes_on = cache is not None and cache.get_seq_length() and hasattr(self, "last")
            before = self.last[:1].expand_as(own[:, :1]) if goes_on else 0 * own[:, :1]
            self.last = own[:, -1:]
            mixed = own + torch.cat([before, own[:, :-1]], 1)
            call = {"cache": cache, "position_ids": position_ids, **arguments}
            return super().forward(inputs_embeds=mixed, **call)

    with pytest.raises(sw.ArgumentError, match="other results for a text in pieces"):
        SinkwellCache(Smoothed(small_model().config).eval())


def steered(model):
    layer, own = model.model.layers[1], model.model.layers[1].forward

    def forward(*args, **kwargs):
        states = own(*args, **kwargs)
        states[:, -1] += 1
        return states

    layer.forward = forward


def cast_by_hooks(model):
    mlp = model.model.layers[1].mlp.double()
    mlp.register_forward_pre_hook(lambda _, args: args[0].double())
    mlp.register_forward_hook(lambda _, args, out: out.float())


def with_zeros(model):
    model.model.layers[0].self_attn.v_proj.weight.zero_()
    model.model.layers[1].self_attn.q_proj.weight.zero_()
    model.model.embed_tokens.weight[:30] = 0


@pytest.mark.parametrize("change", [steered, cast_by_hooks, with_zeros])
def test_a_model_that_its_user_has_changed_streams(change):
    model, ids = small_model(), random_ids(20)
    change(model)
    assert_close(model(ids, cache=SinkwellCache(model, window=30)).logits, model(ids).logits)
