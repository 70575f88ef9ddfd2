"""What a SinkwellCache does to its model, and what happens when a call goes wrong."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sinkwell as sw
from models import assert_close, random_ids, small_model
from sinkwell.transformers import SinkwellCache
from transformers import Cache


def test_the_model_stays_stock_for_other_calls_and_is_restored_with_its_last_cache():
    model, ids = small_model(), random_ids(30)
    before = model(ids).logits
    cache = SinkwellCache(model, window=8)
    model(ids, cache=cache)
    assert torch.equal(model(ids).logits, before)
    assert torch.equal(copy.deepcopy(model)(ids).logits, before)
    del cache
    gc.collect()
    assert "forward" not in vars(model.model)
    assert not model.model.rotary_emb._forward_hooks
    assert model.config._attn_implementation == "eager"


def test_the_registered_attention_works_with_its_cache_and_without():
    model, ids = small_model(), random_ids(30)
    expected = model(ids).logits
    model.set_attn_implementation("sinkwell")
    assert_close(model(ids).logits, expected)
    assert_close(model(ids, cache=SinkwellCache(model)).logits, expected)


def test_a_cache_is_refused_by_another_model():
    one, other = small_model(), small_model()
    cache = SinkwellCache(one)
    with pytest.raises(sw.StateError, match="this very model"):
        other(random_ids(5), cache=cache)
    own = SinkwellCache(other)
    with pytest.raises(sw.ArgumentError, match="another model"):
        other(random_ids(5), cache=cache)
    assert cache.get_seq_length() == own.get_seq_length() == 0


def test_caches_with_different_policies_and_stock_calls_run_on_one_model_from_several_threads():
    model, ids = small_model(), random_ids(200)

    def read(window):
        if window == "stock":
            return [model(ids).logits for _ in range(20)]
        cache = SinkwellCache(model, window=window, max_forward=3)
        return model(ids, cache=cache).logits

    windows = [None, 8, "stock", 20]
    keeps_the_model_taken_over = SinkwellCache(model)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(read, windows)), [read(window) for window in windows])
    assert keeps_the_model_taken_over.get_seq_length() == 0
    assert model.config._attn_implementation == "eager"


def test_ctrl_c_keeps_the_chunks_before_it_and_nothing_of_its_own():
    model, ids = small_model(), random_ids(30)
    cache = SinkwellCache(model, max_forward=10)

    def interrupt(*_):
        if cache.get_seq_length() == 20:
            raise KeyboardInterrupt

    hook = model.model.norm.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model(ids, cache=cache)
    hook.remove()
    assert_close(model(ids[:, 20:], cache=cache).logits, model(ids).logits[:, 20:])


def test_keys_changed_between_the_cache_and_attention_are_refused(monkeypatch):
    model = small_model()
    cache = SinkwellCache(model)
    update = Cache.update
    monkeypatch.setattr(Cache, "update", lambda *a, **k: tuple(2 * x for x in update(*a, **k)))
    with pytest.raises(sw.StateError, match="LlamaAttention does not attend over"):
        model(random_ids(5), cache=cache)


def test_forward_works_with_gradients_on_but_training_is_refused():
    model, ids = small_model("gpt2"), random_ids(20)
    with torch.enable_grad():
        loss = model(ids, labels=ids, cache=SinkwellCache(model)).loss
        assert_close(loss, model(ids, labels=ids).loss)
        with pytest.raises(sw.StateError, match="no backward"):
            loss.backward()
    with pytest.raises(sw.ArgumentError, match="dropout"):
        model.train()(ids, cache=SinkwellCache(model))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ({"output_attentions": True}, "output_attentions=True"),
        ({"use_cache": False}, "use_cache=False"),
        ({"is_causal": False}, "is_causal=False"),
        ({"encoder_hidden_states": torch.zeros(1, 3, 48)}, "encoder_hidden_states"),
        ({"position_ids": torch.tensor([[5, 6, 0]])}, "at 0, but it comes at 7"),
        ({"cache_position": torch.arange(3)}, "must count from 5 to 7"),
        ({"attention_mask": torch.ones(1, 1, 3, 8)}, "must be a padding mask"),
        ({"attention_mask": torch.tensor([[0] + [1] * 7])}, "earlier columns"),
        ({"input_ids": random_ids(3, rows=2)}, "has 2 rows, but the cache holds 1"),
        ({"input_ids": random_ids(0)}, "not be empty"),
        ({"input_ids": random_ids(252)}, "learned only 256 positions"),
    ],
)
def test_a_call_that_cannot_be_honoured_is_refused_before_anything_is_stored(call, words):
    model = small_model("gpt2")
    cache = SinkwellCache(model, max_forward=2)
    model(random_ids(5), cache=cache)
    with pytest.raises(sw.ArgumentError, match=words):
        model(**{"input_ids": random_ids(3), **call}, cache=cache)
    assert cache.get_seq_length() == 5


def test_a_hook_may_call_its_own_model_and_another_without_the_cache():
    model, other, ids = small_model(), small_model("gpt2"), random_ids(30)
    expected = [model(ids).logits, other(ids).logits]
    streamed = model(ids, cache=SinkwellCache(model, window=8)).logits
    found = []

    def call_both(*_):
        hook.remove()
        found.extend([model(ids).logits, other(ids).logits])

    hook = model.model.layers[0].register_forward_hook(call_both)
    assert torch.equal(model(ids, cache=SinkwellCache(model, window=8)).logits, streamed)
    assert all(map(torch.equal, found, expected))
    assert len(found) == 2


def test_a_compiled_model_runs_with_the_cache_and_as_one_graph_without_it():
    model, ids = small_model(num_hidden_layers=1), random_ids(12)
    cache, expected = SinkwellCache(model, window=64), model(ids).logits
    assert_close(torch.compile(model, backend="eager")(ids, cache=cache).logits, expected)
    whole = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(whole(ids, use_cache=False).logits, expected)


def test_autocast_gives_values_another_dtype_than_rotated_keys():
    model, ids = small_model(), random_ids(20)
    exact = model(ids).logits
    with torch.autocast("cpu"):
        stock, found = model(ids).logits, model(ids, cache=SinkwellCache(model)).logits
    assert (found - exact).norm() <= 1.5 * (stock - exact).norm()
