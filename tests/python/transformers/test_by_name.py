"""`attn_implementation="sinkwell"` without a SinkwellCache, against the model's eager attention."""

import copy

import pytest
import torch

import sinkwell as sw
import sinkwell.transformers
from models import assert_close, family_model, random_ids, small_model
from transformers import AttentionInterface, AutoConfig, AutoModel, StaticCache, masking_utils

IDS = random_ids(24, 3)
COLUMNS = torch.arange(24)
MASKS = {
    "none": None,
    "left": (torch.tensor([[0], [5], [23]]) <= COLUMNS).long(),
    "right": (torch.tensor([[24], [7], [1]]) > COLUMNS).long(),
    "empty": (torch.tensor([[0], [24], [0]]) > COLUMNS).long(),
    "holes": (COLUMNS % torch.tensor([[2], [5], [30]]) != 1).long(),
}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 97}
SIZES |= {"intermediate_size": 32, "initializer_range": 0.2, "pad_token_id": 0}


def by_name(model):
    twin = copy.deepcopy(model)
    twin.set_attn_implementation("sinkwell")
    return twin


def pair_of(model_type, **settings):
    def made(attention):
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, **SIZES | settings)
        return AutoModel.from_config(config, attn_implementation=attention).eval()

    return made("eager"), made("sinkwell")


def assert_alike_with_any_padding(eager, ours):
    for mask in MASKS.values():
        expected, found = (model(IDS, attention_mask=mask)[0] for model in (eager, ours))
        tokens = slice(None) if mask is None else mask.bool()
        assert_close(found[tokens], expected[tokens])
        assert found.isfinite().all()


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss", "deepseek_v3", "llama4_text"])
def test_a_decoder_gives_eager_logits(family):
    model = family_model(family)
    assert_alike_with_any_padding(model, by_name(model))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("bert", {}),
        ("modernbert", {"local_attention": 8}),
        ("doge", {}),  # which adds to its mask
        ("bloom", {}),  # which attends with its own code
    ],
)
def test_encoders_and_models_that_read_their_mask_give_eager_states(model_type, settings):
    assert_alike_with_any_padding(*pair_of(model_type, **settings))


def test_a_vision_tower_is_not_causal():
    eager, ours = pair_of("siglip_vision_model", image_size=16, patch_size=4)
    pixels = torch.randn(2, 3, 16, 16)
    assert_close(ours(pixels).last_hidden_state, eager(pixels).last_hidden_state)


def test_t5_has_its_position_bias_and_its_cross_attention():
    eager, ours = pair_of("t5", d_kv=8, d_ff=32, num_decoder_layers=1)
    inputs = {"attention_mask": MASKS["right"], "decoder_input_ids": random_ids(7, 3)}
    assert_close(ours(IDS, **inputs)[0], eager(IDS, **inputs)[0])


@pytest.mark.parametrize("cache", ["dynamic", "static", None])
def test_generate_gives_eager_logits_past_the_window(cache):
    model = family_model("gemma2")
    options = {"attention_mask": MASKS["left"], "max_new_tokens": 12, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(IDS, **options).logits
    options |= {"cache_implementation": cache} if cache else {"use_cache": False}
    assert_close(by_name(model).generate(IDS, **options).logits, expected)


def test_no_mask_is_built_for_windows_and_padding(monkeypatch):
    ours = by_name(family_model("gemma2"))
    monkeypatch.setattr(masking_utils, "sdpa_mask", lambda **_: pytest.fail("a mask was built"))
    ours.generate(IDS, attention_mask=MASKS["left"], max_new_tokens=3)
    with pytest.raises(pytest.fail.Exception):
        ours(IDS, attention_mask=MASKS["holes"])


def test_a_mask_that_is_written_to_counts_as_it_then_is():
    def hide_a_key(module, args, kwargs):
        kwargs["attention_mask"][..., 1:, 0] = torch.finfo(torch.float32).min

    model = small_model()
    plain = model(IDS).logits
    model.model.layers[1].register_forward_pre_hook(hide_a_key, with_kwargs=True)
    expected = model(IDS).logits
    assert_close(by_name(model)(IDS).logits, expected)
    assert (expected - plain).abs().max() > 0.1


def test_a_users_mask_may_be_booleans_or_floats_and_hides_even_a_nan():
    model = small_model()
    ours, seen = by_name(model), (torch.rand(3, 4, 24, 24) < 0.5) | torch.eye(24, dtype=torch.bool)
    seen[..., 3] = False
    added = torch.randn(seen.shape).where(seen, torch.finfo(torch.float32).min)
    embeddings = model.get_input_embeddings()(IDS)
    spoilt = embeddings.index_fill(1, torch.tensor([3]), torch.nan)
    for mask, same in ((added, added), (seen, added.where(~seen, 0))):
        expected = model(inputs_embeds=embeddings, attention_mask=same).logits
        found = ours(inputs_embeds=spoilt, attention_mask=mask).logits
        assert_close(found[:, COLUMNS != 3], expected[:, COLUMNS != 3])


def test_packed_texts_do_not_see_each_other():
    model, ids = small_model(), IDS[:1]
    expected = torch.cat([model(part).logits for part in ids.split([10, 14], 1)], 1)
    ours, positions = by_name(model), torch.cat([COLUMNS[:10], COLUMNS[:14]])[None]
    assert_close(ours(ids, position_ids=positions, use_cache=False).logits, expected)
    starts = dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.tensor([0, 10, 24]))
    assert_close(ours(ids, position_ids=positions, **starts).logits, expected)


def test_an_indexers_choice_and_a_sink_for_each_query_are_honoured():
    query, key, value = torch.randn(3, 2, 4, 5, 16)
    sinks, chosen = torch.randn(2, 4, 5, 1), torch.tensor([3, -1, 0]).expand(2, 5, 3)
    scores = torch.cat([query @ key[:, :, [3, 0]].mT / 4, sinks], 3)
    expected = scores.softmax(3)[..., :2] @ value[:, :, [3, 0]]
    attend = AttentionInterface()["sinkwell"]
    found, _ = attend(torch.nn.Module(), query, key, value, None, indices=chosen, sinks=sinks)
    assert_close(found, expected.transpose(1, 2))


@pytest.mark.parametrize("term", [-torch.inf, 1.5])
def test_a_mask_still_counts_beside_an_indexers_choice(term):
    query, key, value = torch.randn(3, 2, 4, 5, 16)
    mask, chosen = torch.zeros(1, 1, 5, 5), torch.tensor([3, 7, 0, 1]).expand(2, 5, 4)
    mask[..., 1] = term
    scores = (query @ key.mT / 4 + mask)[..., [0, 1, 3]]
    attend = AttentionInterface()["sinkwell"]
    found, _ = attend(torch.nn.Module(), query, key, value, mask, indices=chosen)
    assert_close(found, (scores.softmax(3) @ value[:, :, [0, 1, 3]]).transpose(1, 2))


def eager_attention_forward(module, query, key, value, attention_mask, temperature=None):
    """Only its parameters are read."""


class NewAttention(torch.nn.Module):
    pass


@pytest.mark.parametrize("name", ["temperature", "block_indices", "output_attentions", "dropout"])
def test_a_keyword_that_would_change_the_result_is_refused_by_name(name):
    attend, tensors = AttentionInterface()["sinkwell"], torch.randn(3, 1, 2, 5, 16)
    attend(NewAttention(), *tensors, None, handed_down=1, **{name: None})
    with pytest.raises(sw.ArgumentError, match=name):
        attend(NewAttention(), *tensors, None, **{name: 0.5})


def test_a_mask_of_another_shape_or_of_integers_is_refused():
    ours = by_name(small_model())
    with pytest.raises(sw.ArgumentError, match=r"\[3, 1, 24, 20\], but must broadcast"):
        ours(IDS, attention_mask=torch.zeros(3, 1, 24, 20))
    with pytest.raises(sw.ArgumentError, match="int64, but must be"):
        ours(IDS, attention_mask=torch.ones(3, 1, 24, 24, dtype=torch.int64))


def test_a_forward_may_follow_gradients_but_a_backward_pass_is_refused():
    with torch.enable_grad():
        loss = by_name(small_model())(IDS, labels=IDS).loss
        with pytest.raises(sw.StateError, match="no backward pass"):
            loss.backward()


def test_autocast_rounds_no_worse_than_with_eager_attention():
    model = small_model()
    exact = model(IDS).logits
    with torch.autocast("cpu"):
        stock, found = model(IDS).logits, by_name(model)(IDS).logits
    assert (found - exact).norm() <= 1.5 * (stock - exact).norm()


def test_it_compiles_as_one_graph_with_a_static_cache():
    torch.compiler.reset()
    model = small_model(num_hidden_layers=1)
    expected, ours = model(IDS).logits, by_name(model)
    cache = StaticCache(config=ours.config, max_cache_len=32)
    ours(IDS[:, :20], cache=cache)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    found = [compiled(column, cache=cache).logits for column in IDS[:, 20:].split(1, 1)]
    assert_close(torch.cat(found, 1), expected[:, 20:])


def test_a_layer_that_is_compiled_by_itself_takes_the_unbuilt_mask():
    torch.compiler.reset()
    model = small_model(num_hidden_layers=1)
    ours = by_name(model)
    ours.model.layers[0].compile(backend="eager", fullgraph=True)
    expected, found = (each(IDS, attention_mask=MASKS["right"]).logits for each in (model, ours))
    assert_close(found, expected)
