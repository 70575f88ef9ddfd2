"""The model with rings, run by PyTorch."""

import os

import pytest
import torch
from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

import sinkwell as sw
from models import assert_close, family_model, random_ids, small_model, window_mask
from programs import MAX_FORWARD, logits_of, transformers_logits
from sinkwell.executorch import export, replace_cache
from sinkwell.executorch._export import trace
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._text.choice import use_pools
from sinkwell.transformers._text.pool import Pool

STREAMING = (
    *("llama", "mistral", "ministral", "mixtral", "phi3", "smollm3", "gpt_oss"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "gemma2", "gemma3_text", "gemma3n_text"),
)
IDS = random_ids(150)


@pytest.mark.parametrize("family", [*STREAMING, "gpt2"])
def test_each_layer_follows_its_own_rule(family):
    model = family_model(family)
    rings = replace_cache(model, max_forward=MAX_FORWARD)
    assert_close(logits_of(rings, IDS), model(IDS).logits)


@pytest.mark.parametrize("family", STREAMING)
def test_attention_sink_gives_the_logits_of_the_transformers_path(family):
    model = family_model(family)
    rings = replace_cache(model, attention_sink=(3, 8), max_forward=MAX_FORWARD)
    assert_close(logits_of(rings, IDS), transformers_logits(model, IDS, sink_tokens=3, window=8))


@pytest.mark.parametrize("spelling", [(3, 8), [3, 8], "3,8", " (3, 8) "])
def test_without_streaming_it_is_eager_attention_under_the_mask(spelling):
    model = small_model()
    rings = replace_cache(model, attention_sink=spelling, streaming=False)
    expected = model(IDS, attention_mask=window_mask(150, 3, 8)).logits
    assert_close(logits_of(rings, IDS), expected)


def test_the_model_stays_as_it_was_and_its_weights_are_not_copied():
    model = small_model()
    before = model(IDS).logits
    rings = replace_cache(model, attention_sink=(3, 8))
    assert torch.equal(model(IDS).logits, before)
    assert set(map(id, rings.parameters())) == set(map(id, model.parameters()))


def test_it_runs_with_gradients_on_and_beside_a_live_cache():
    model = small_model()
    cache = SinkwellCache(model, sink_tokens=3, window=8)
    with torch.enable_grad():
        found = logits_of(replace_cache(model, attention_sink=(3, 8)), IDS)
    assert_close(found.detach(), model(IDS, cache=cache).logits)


def test_the_traced_graph_neither_rotates_nor_transposes():
    rings = replace_cache(small_model(num_hidden_layers=1), attention_sink=(3, 8))
    program = trace(rings, MAX_FORWARD)
    targets = {node.target for node in program.graph.nodes}
    assert not targets & {torch.ops.aten.neg.default, torch.ops.aten.transpose.int}
    assert_close(logits_of(program.module(), IDS), logits_of(rings, IDS))


@pytest.mark.parametrize(
    "spelling", ["4", "4,0", "-1,8", "4,8,2", "(4,8", "a,b", 8, (4.0, 8), (True, 8), (4,), {4, 8}]
)
def test_a_wrong_attention_sink_is_refused(spelling):
    with pytest.raises(sw.ArgumentError, match=r"attention_sink is .* as in \(4, 1020\)"):
        replace_cache(small_model(), attention_sink=spelling)


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("llama", {"max_forward": 0}, "max_forward is 0"),
        ("llama", {"max_forward": None}, "max_forward is None"),
        ("llama", {"max_length": 0}, "max_length is 0"),
        ("llama", {"max_length": 2**30}, "Lower the window, max_length"),
        ("llama", {"storage": "int3"}, "int3"),
        ("llama", {"streaming": True}, "needs an attention_sink"),
        ("mistral", {"attention_sink": (4, 10)}, "at most 9"),
        ("gpt2", {"attention_sink": (4, 10)}, "learned positions"),
        ("gpt2", {"max_length": 257}, "only 256 positions"),
        ("deepseek_v3", {}, "'deepseek_v3' cannot be exported"),
        ("llama4_text", {}, "'llama4_text' cannot be exported"),
        ("qwen3_next", {}, "'qwen3_next' cannot be exported"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_written(tmp_path, family, options, words):
    with pytest.raises(sw.ArgumentError, match=words):
        export(family_model(family), tmp_path / "model.pte", **options)
    assert not list(tmp_path.iterdir())


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(sw.ArgumentError, match="Name a plain file"):
        export(small_model(), tmp_path / "pipe")


def test_a_rope_that_changes_with_the_length_is_refused():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    with pytest.raises(sw.ArgumentError, match="'dynamic' depends on the text's length"):
        replace_cache(small_model(rope_parameters=rope))


def test_a_model_that_is_not_causal_is_refused():
    with pytest.raises(sw.ArgumentError, match="is_causal"):
        replace_cache(small_model(is_causal=False))


def test_a_wrapper_is_left_alone_by_export_and_has_its_cache_replaced_only_once(tmp_path):
    model = small_model()
    model.generation_config.cache_implementation = "static"
    wrapper = TorchExportableModuleForDecoderOnlyLM(model, batch_size=1, max_cache_len=4)
    with pytest.raises(sw.ArgumentError, match="the model itself"):
        export(wrapper, tmp_path / "model.pte")
    assert wrapper.model.model is model
    replace_cache(wrapper, attention_sink=(4, 9))
    # Its copy of the model no longer rotates.
    with pytest.raises(sw.ArgumentError, match="replaced already"):
        replace_cache(wrapper)


def test_one_ranks_part_of_a_split_model_is_refused():
    model = small_model()
    use_pools(model.model, Pool)  # as a Shard does
    with pytest.raises(sw.ArgumentError, match="split"):
        replace_cache(model)


def test_a_model_that_keeps_its_keywords_from_its_attention_is_refused():
    rings = replace_cache(small_model("stablelm", hidden_size=64))
    with pytest.raises(sw.ArgumentError, match="keywords down to its StableLmAttention"):
        rings(torch.tensor([[1]]), torch.tensor([0]))
