import copy
import re
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.generate import generate_step, speculative_generate_step
from mlx_lm.models import cache as stock

import sinkwell as sw
from mlx_models import FAMILIES, MIXED, logits, random_ids, small_model
from sinkwell.mlx import KVCache, load_prompt_cache, make_prompt_cache, save_prompt_cache


def stock_caches(model, max_size):
    return [
        stock.RotatingKVCache(max_size, keep=4) if max_size and type(own) is stock.KVCache else own
        for own in stock.make_prompt_cache(model)
    ]


def tokens(steps):
    return [step[0] for step in steps]


@pytest.mark.parametrize("max_size", [None, 12])
@pytest.mark.parametrize("family", FAMILIES)
def test_chunks_match_stock_caches_fed_one_token_at_a_time(family, max_size):
    model, ids = small_model(family, **FAMILIES[family]), random_ids(40)
    found = logits(model, make_prompt_cache(model, max_size), ids, 17)
    expected = logits(model, stock_caches(model, max_size), ids, 1)
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("family", "settings", "words"),
    [
        ("gemma2", {}, "outside scaled_dot_product_attention"),
        ("deepseek_v3", {"q_lora_rank": 8, "kv_lora_rank": 8}, "outside scaled_dot_product"),
        (
            "gemma4_text",
            {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window_pattern": 2}
            | {"vocab_size_per_layer_input": 97},
            "shared between layers",
        ),
    ],
)
def test_a_model_that_cannot_run_is_refused_by_name(family, settings, words):
    with pytest.raises(sw.ArgumentError, match=f"{family} cannot run.*{words}"):
        make_prompt_cache(small_model(family, **settings), 12)


def test_generation_and_speculation_write_what_stock_caches_do_past_the_wrap():
    model, draft, ids = small_model(), small_model(seed=1), random_ids(90)
    options = {"max_tokens": 30, "prefill_step_size": 32}
    theirs = stock_caches(model, 12)
    expected = tokens(
        generate_step(ids, model, prompt_cache=theirs, max_tokens=30, prefill_step_size=1)
    )
    ours = make_prompt_cache(model, 12)
    assert tokens(generate_step(ids, model, prompt_cache=ours, **options)) == expected
    for drafter in (draft, model):
        both = make_prompt_cache(model, 12) + make_prompt_cache(drafter, 12)
        steps = speculative_generate_step(
            ids, model, drafter, prompt_cache=both, num_draft_tokens=4, **options
        )
        assert tokens(steps) == expected


def test_kv_bits_quantises_a_rotating_cache_on_the_way():
    model, ids = small_model(), random_ids(90)
    plain, quantised = (make_prompt_cache(model, 12) for _ in range(2))
    options = {"max_tokens": 1, "prefill_step_size": 32, "quantized_kv_start": 50}
    ((_, expected),) = generate_step(ids, model, prompt_cache=plain, **options)
    ((_, found),) = generate_step(ids, model, prompt_cache=quantised, kv_bits=8, **options)
    assert 0 < mx.abs(found - expected).max() < 0.01
    assert quantised[0].nbytes < plain[0].nbytes / 3


def test_a_refused_trim_leaves_the_full_layers_alone_too():
    model = small_model(**MIXED)
    original = make_prompt_cache(model, rewind=4)
    caches = copy.deepcopy(original)
    logits(model, caches, random_ids(40), 40)
    with pytest.raises(sw.ArgumentError, match="only 4"):
        stock.trim_prompt_cache(caches, 5)
    assert [each.offset for each in caches] == [40, 40]
    logits(model, original, random_ids(6), 6)
    assert stock.trim_prompt_cache(original, 100) == 6


def test_a_stock_cache_is_never_given_sinkwells_mask():
    with pytest.raises(sw.ArgumentError, match="every attention layer"):
        logits(small_model(), [KVCache(), stock.KVCache()], random_ids(5), 5)


def test_the_real_model_in_chunks_matches_stock_fed_one_token_at_a_time(
    capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[3] / "docs" / "guide" / "mlx.md").read_text()
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0].replace("=100", "=2"), names)
    model, tokenizer = names["model"], names["tokenizer"]
    assert capsys.readouterr().out.strip()

    model.set_dtype(mx.float32)
    ids = mx.array(
        tokenizer.encode("The quick brown fox jumps over the lazy dog and runs far away.")
    )
    ours, theirs = make_prompt_cache(model, 7), stock_caches(model, 7)
    found, expected = logits(model, ours, ids[:-1], 5), logits(model, theirs, ids[:-1], 1)
    np.testing.assert_allclose(found, expected, atol=1e-3)

    save_prompt_cache("ours.safetensors", ours)
    stock.save_prompt_cache("theirs.safetensors", theirs)
    expected = logits(model, theirs, ids[-1:], 1)
    for loaded in (stock.load_prompt_cache("ours.safetensors"), load_prompt_cache("theirs")):
        np.testing.assert_allclose(logits(model, loaded, ids[-1:], 1), expected, atol=1e-3)


def test_layers_that_are_given_an_earlier_state_can_be_trimmed_from_there():
    model = small_model(layer_types=["full_attention", "sliding_attention"], sliding_window=8)
    ids, caches = random_ids(100), make_prompt_cache(model, rewind=4)
    expected = logits(model, caches, ids[:20], 20)[18:]
    states = [cache.state for cache in caches]
    logits(model, caches, ids[20:], 80)
    for cache, state in zip(caches, states, strict=True):
        cache.state = state
    assert stock.trim_prompt_cache(caches, 2) == 2
    np.testing.assert_allclose(logits(model, caches, ids[18:20], 2), expected, atol=1e-5)
