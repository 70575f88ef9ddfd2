"""Small random models against their own eager attention."""

import pytest
import torch

import sinkwell as sw
from models import LONG_ROPE, assert_close, random_ids, small_model, window_mask
from sinkwell.transformers import SinkwellCache

SLIDING_QWEN = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
SCALED = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
ROPES = [
    {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0},
    {"rope_type": "yarn", **SCALED},
    {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED},
]
DYNAMIC = {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}


def logits_in_pieces(model, cache, ids, piece):
    return torch.cat([model(part, cache=cache).logits for part in ids.split(piece, 1)], 1)


@pytest.mark.parametrize("piece", [1, 150])
@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", DYNAMIC),
        ("llama", {"sliding_window": 9}),  # which Llama ignores
        ("mistral", {"sliding_window": None}),
    ],
)
def test_without_a_window_the_models_own_layers_are_followed(model_type, settings, piece):
    model, ids = small_model(model_type, **settings), random_ids(150, rows=2)
    found = logits_in_pieces(model, SinkwellCache(model, max_forward=37), ids, piece)
    assert_close(found, model(ids, use_cache=False).logits)


@pytest.mark.parametrize("settings", [DYNAMIC, LONG_ROPE])
def test_chunks_do_not_change_a_rope_that_depends_on_the_length(settings):
    model, ids = small_model(**settings), random_ids(400)
    found = model(ids, cache=SinkwellCache(model, max_forward=50)).logits
    assert_close(found, small_model(**settings)(ids).logits)


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_a_window_without_streaming_is_a_mask(model_type):
    model, ids = small_model(model_type), random_ids(150)
    cache = SinkwellCache(model, sink_tokens=3, window=10, streaming=False)
    expected = model(ids, attention_mask=window_mask(150, 3, 10)).logits
    assert_close(logits_in_pieces(model, cache, ids, 23), expected)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [(name, {}) for name in ("llama", "mistral", "qwen2", "qwen3", "phi3", "gemma2", "gemma3_text")]
    + [("llama", {"rope_parameters": rope}) for rope in ROPES],
)
def test_streaming_reads_the_kept_tokens_as_if_they_were_the_whole_text(model_type, settings):
    # With one layer, a token's keys do not depend on the tokens that have left the window.
    model, ids = small_model(model_type, num_hidden_layers=1, **settings), random_ids(3000)
    found = model(ids, cache=SinkwellCache(model, window=20)).logits
    for end in (24, 25, 300, 3000):
        kept = torch.cat([ids[:, :4], ids[:, end - 20 : end]], 1)
        assert_close(found[:, end - 1], model(kept).logits[:, -1])


def test_a_layer_with_a_narrower_window_of_its_own_keeps_it():
    model, ids = small_model("qwen2", **SLIDING_QWEN), random_ids(60)
    masks = {"full_attention": window_mask(60, 0, 20), "sliding_attention": window_mask(60, 0, 9)}
    cache = SinkwellCache(model, sink_tokens=0, window=20)
    assert_close(model(ids, cache=cache).logits, model(ids, attention_mask=masks).logits)


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_padding_is_neither_stored_nor_counted_as_sink_tokens(model_type):
    model, ids = small_model(model_type), random_ids(60, rows=3)
    policy = {"window": 8, "streaming": model_type == "llama", "max_forward": 7}
    mask = torch.ones_like(ids)
    mask[:, :8] = mask[1, :30] = mask[2, 20:25] = mask[2, 55:] = 0
    found = model(ids, attention_mask=mask, cache=SinkwellCache(model, **policy)).logits
    for row, kept in enumerate(mask.bool()):
        alone = model(ids[row, kept][None], cache=SinkwellCache(model, **policy))
        assert_close(found[row, kept], alone.logits[0])


def test_embeddings_hidden_states_and_tuples_pass_through_chunks():
    model = small_model()
    call = {"inputs_embeds": model.model.embed_tokens(random_ids(40)), "output_hidden_states": True}
    cache = SinkwellCache(model, max_forward=9)
    last, returned, states = model.model(**call, cache=cache, return_dict=False)
    expected = model.model(**call)
    assert returned is cache
    assert_close((last, states), (expected.last_hidden_state, expected.hidden_states))


@pytest.mark.parametrize(
    ("dtype", "storage", "size"),
    [(torch.float32, None, 4), (torch.bfloat16, None, 2), (torch.float32, "f16", 2)],
)
def test_storage_defaults_to_the_models_dtype(dtype, storage, size):
    model = small_model().to(dtype)
    cache = SinkwellCache(model, storage=storage)
    assert model(random_ids(64), cache=cache).logits.dtype == dtype
    assert cache.bytes_in_use == 2 * 64 * 2 * (16 + 16) * size


@pytest.mark.parametrize(
    ("model_type", "settings", "options", "words"),
    [
        ("diffllama", {}, {}, "attends twice"),
        ("bert", {}, {}, "tokens see later ones"),
        ("gpt2", {}, {"window": 8}, "learned positions"),
        ("llama", DYNAMIC, {"window": 8}, "'dynamic'"),
        ("llama", {}, {"window": 0}, "window is 0"),
        ("llama", {}, {"sink_tokens": 4}, "sink_tokens needs a window"),
        ("llama", {}, {"streaming": True}, "streaming needs a window"),
        ("mistral", {"sliding_window": 9}, {"window": 10}, "at most 9"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(model_type, settings, options, words):
    with pytest.raises(sw.ArgumentError, match=words):
        SinkwellCache(small_model(model_type, **settings), **options)


def test_a_budget_shortens_the_chunks_or_refuses_the_input_before_any_is_stored():
    model, ids = small_model(), random_ids(600)
    # Four pages in each of two layers.
    budget = 2 * 4 * 64 * 256
    cache = SinkwellCache(model, sink_tokens=0, window=64, streaming=False, max_bytes=budget)
    expected = model(ids, attention_mask=window_mask(600, 0, 64)).logits
    assert_close(model(ids, cache=cache).logits, expected)

    cache = SinkwellCache(model, max_forward=64, max_bytes=budget)
    with pytest.raises(sw.CapacityError, match="257 tokens") as refusal:
        model(ids[:, :257], cache=cache)
    assert (refusal.value.shortfall, cache.get_seq_length()) == (2 * 64 * 256, 0)
