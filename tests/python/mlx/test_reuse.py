"""Keys are used again only for the text and the model that they came from."""

import copy
import gc
import pickle

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx_lm.generate import speculative_generate_step
from mlx_lm.models import cache as stock
from mlx_lm.tuner.utils import remove_lora_layers

import sinkwell as sw
from mlx_models import FAMILIES, MIXED, adapt, logits, random_ids, small_model
from sinkwell.mlx import KVCache, load_prompt_cache, make_prompt_cache, save_prompt_cache

IDS = random_ids(60)
TEXT = IDS.tolist()


def filled(model, count, **options):
    caches = make_prompt_cache(model, **options)
    logits(model, caches, IDS[:count], 13)
    return caches


def assert_goes_on(model, caches, text, held):
    found = logits(model, caches, mx.array(text[held:]), 60)
    np.testing.assert_allclose(found, model(mx.array([text]))[0, held:], atol=2e-5)


def through_a_file(caches, folder):
    save_prompt_cache(folder / "prompt", caches)
    return load_prompt_cache(folder / "prompt")


WAYS = {
    "warm": lambda caches, _: caches,
    "copied": lambda caches, _: copy.deepcopy(caches),
    "pickled": lambda caches, _: pickle.loads(pickle.dumps(caches)),
    "saved": through_a_file,
    "batched": lambda caches, _: [each.merge([each]) for each in caches],
}


@pytest.mark.parametrize("way", WAYS)
def test_another_adapter_is_refused_by_name_and_the_first_goes_on(way, tmp_path):
    model = adapt(small_model(**MIXED), 1)
    caches = WAYS[way](filled(model, 20), tmp_path)
    with pytest.raises(sw.StateError, match=r"LoRA adapter's .*k_proj.lora_a differs"):
        logits(adapt(model, 2), caches, IDS[20:], 60)
    assert_goes_on(adapt(model, 1), caches, TEXT, 20)


def add_in_place(model):
    model.layers[1].self_attn.q_proj.weight += 0.01


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (remove_lora_layers, "is new"),
        (add_in_place, "q_proj.weight differs"),
        (lambda model: setattr(model.layers[0].self_attn.v_proj, "scale", 1), "scale was 2.0"),
        (lambda model: setattr(model.layers[0].self_attn.rope, "base", 10), "rope.base was"),
        (nn.quantize, "is new"),
    ],
)
def test_a_model_that_has_changed_is_refused_until_the_cache_is_empty(change, words):
    model = adapt(small_model(), 1)
    model.layers[0].mlp = model.layers[1].mlp = nn.Identity()  # too narrow to quantise
    caches = [each.to_quantized(bits=8) for each in filled(model, 20)]
    change(model)
    with pytest.raises(sw.StateError, match=words):
        logits(model, caches, IDS[20:], 60)
    assert stock.trim_prompt_cache(caches, 20) == 20
    np.testing.assert_allclose(logits(model, caches, IDS, 60), model(IDS[None])[0], atol=0.05)


def test_the_same_numbers_in_a_wider_dtype_and_under_another_head_are_the_same_model():
    model, other = small_model(), small_model()
    for each in (model, other):
        each.set_dtype(mx.bfloat16)
    attention = model.layers[0].self_attn
    attention.q_proj.weight = mx.contiguous(attention.q_proj.weight.T).T
    caches = filled(model, 20)
    other.set_dtype(mx.float32)
    other.lm_head.weight *= 2
    np.testing.assert_allclose(
        logits(other, caches, IDS[20:], 60), other(IDS[None])[0, 20:], atol=0.1
    )


def test_a_model_of_any_name_and_one_inside_another_are_checked():
    KVCache()  # these classes come after the first cache, as when a file is loaded first

    class Tuned(nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = small_model().model
            self.make_cache = lambda: [stock.KVCache(), stock.KVCache()]

        def __call__(self, inputs, cache=None):
            return self.decoder(inputs, cache)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = small_model()
            self.make_cache = self.inner.make_cache

        def __call__(self, inputs, cache=None):
            return self.inner(inputs, cache)

    for model in (Tuned(), Model()):
        caches = filled(model, 20)
        assert_goes_on(model, caches, TEXT[:30], 20)
        model.apply(lambda weight: weight * 2)
        with pytest.raises(sw.StateError, match="differs"):
            logits(model, caches, IDS[30:], 60)


def test_mlx_lm_sees_nothing_of_the_record_in_a_file(tmp_path):
    model, path = small_model(**MIXED), str(tmp_path / "prompt.safetensors")
    save_prompt_cache(path, filled(model, 20), {"model": "mine"})
    caches, metadata = stock.load_prompt_cache(path, return_metadata=True)
    assert (len(caches), metadata) == (2, {"model": "mine"})
    assert_goes_on(model, caches, TEXT, 20)


def test_a_file_without_a_record_is_checked_for_depth_and_from_its_first_use(tmp_path):
    model, path = small_model(), str(tmp_path / "prompt.safetensors")
    stock.save_prompt_cache(path, filled(model, 20))
    caches = load_prompt_cache(path)
    with pytest.raises(sw.StateError, match="2 layers and the model 3"):
        logits(small_model(num_hidden_layers=3), caches, IDS[20:], 60)
    assert_goes_on(model, caches, TEXT[:30], 20)
    with pytest.raises(sw.StateError, match="another model"):
        logits(small_model(seed=1), caches, IDS[30:], 60)


def test_layers_of_different_texts_or_lengths_are_refused():
    model = small_model(**MIXED)
    caches, other = filled(model, 20), make_prompt_cache(model)
    logits(model, other, random_ids(20), 20)
    for second, words in [(other[1], "different texts"), (filled(model, 19)[1], "19 tokens")]:
        with pytest.raises(sw.StateError, match=words):
            logits(model, [caches[0], second], IDS[20:], 60)
    assert_goes_on(model, [caches[0], filled(model, 20)[1]], TEXT, 20)


def fetched(prompts, model, text):
    """How many tokens were found. What was found must give the model's own logits."""
    caches, rest = prompts.fetch_nearest_cache("model", text)
    held = len(text) - len(rest)
    assert rest == text[held:]
    assert (caches is None) == (held == 0)
    if held and rest:
        assert_goes_on(model, caches[: len(model.layers)], text, held)
    return held


@pytest.mark.parametrize(
    ("shared", "found"), [(50, 50), (46, 46), (45, 20), (20, 20), (19, 19), (3, 0)]
)
def test_a_prompt_beyond_the_reserve_finds_a_shorter_entry_or_none(shared, found):
    model, prompts = small_model(**MIXED), stock.LRUPromptCache()
    for count in (20, 50):
        prompts.insert_cache("model", TEXT[:count], filled(model, count, rewind=4))
    assert fetched(prompts, model, [*TEXT[:shared], 0, 0]) == found


def test_full_layers_stand_in_for_their_prefixes():
    model, prompts = small_model(), stock.LRUPromptCache()
    for count in (20, 50):
        prompts.insert_cache("model", TEXT[:count], filled(model, count))
    assert len(prompts) == 1
    assert [fetched(prompts, model, TEXT[:count]) for count in (1, 20, 50, 60)] == [0, 19, 50, 50]


def test_an_entry_with_recurrent_state_is_used_whole_or_not_at_all():
    model, prompts = small_model("lfm2", **FAMILIES["lfm2"]), stock.LRUPromptCache()
    prompts.insert_cache("model", TEXT[:20], filled(model, 20))
    prompts.insert_cache("model", TEXT[:30], filled(model, 29))
    assert [fetched(prompts, model, TEXT[:count]) for count in (19, 25, 40)] == [0, 20, 29]


@pytest.mark.parametrize(
    ("settings", "wrong", "found"), [({}, 7, 7), (MIXED, 7, 0), (MIXED, 38, 38)]
)
def test_an_entry_counts_for_what_it_holds_and_not_for_its_key(settings, wrong, found, tmp_path):
    model, prompts = small_model(**settings), stock.LRUPromptCache()
    caches = through_a_file(filled(model, 40, rewind=4), tmp_path)
    key = [*TEXT[:wrong], 0, *TEXT[wrong + 1 : 40]]
    prompts.insert_cache("model", key, caches)
    logits(model, caches, IDS[:20], 20)
    assert fetched(prompts, model, [*key, 1, 2]) == found


def test_the_last_token_of_speculation_is_not_taken_for_cached(tmp_path):
    """The server puts it in the key, though neither model has read it."""
    model, prompts = small_model(), stock.LRUPromptCache()
    caches = make_prompt_cache(model) + make_prompt_cache(model)
    steps = speculative_generate_step(IDS[:9], model, model, prompt_cache=caches, max_tokens=3)
    key = TEXT[:9] + [token for token, *_ in steps]
    assert [each.offset for each in caches] == [11, 11, 10, 10]
    prompts.insert_cache("model", key, through_a_file(caches, tmp_path))
    assert fetched(prompts, model, [*key, 1, 2]) == 10


def test_an_entry_is_a_miss_once_its_model_has_changed_or_gone():
    model, prompts = adapt(small_model(), 1), stock.LRUPromptCache()
    prompts.insert_cache("model", TEXT[:20], filled(model, 20))
    assert fetched(prompts, adapt(model, 2), TEXT) == 0
    assert fetched(prompts, adapt(model, 1), TEXT) == 20
    model = small_model()
    gc.collect()
    assert fetched(prompts, model, TEXT) == 0


def test_embeddings_are_not_taken_for_the_tokens_beside_them():
    model, prompts, caches = small_model(), stock.LRUPromptCache(), [KVCache(), KVCache()]
    embeddings = model.model.embed_tokens(IDS[None, :20])
    model(mx.zeros((1, 20), mx.int32), cache=caches, input_embeddings=embeddings)
    prompts.insert_cache("model", TEXT[:20], caches)
    assert fetched(prompts, model, TEXT) == 20


def test_a_stream_keeps_only_the_tokens_that_a_trim_can_reach():
    model = small_model()
    caches, sizes = make_prompt_cache(model, 12), []
    for _ in range(4):
        logits(model, caches, random_ids(256), 256)
        sizes.append(len(pickle.dumps(caches)))
    assert sizes[-1] < sizes[1] + 100
