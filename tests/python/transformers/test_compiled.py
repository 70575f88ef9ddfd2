"""A model under torch.compile, with a SinkwellCache."""

import copy
import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch._dynamo.testing import CompileCounterWithBackend

import sinkwell as sw
from models import assert_close, family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache

FEW_LAYERS = {
    "deepseek_v3": {"num_hidden_layers": 1},
    "gemma3n_text": {
        "num_hidden_layers": 2,
        "layer_types": ["full_attention"] * 2,
        "num_kv_shared_layers": 1,
    },
    "qwen3_next": {},
}


def whole(function, backend="eager"):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True)


def one_layer():
    return small_model(num_hidden_layers=1)


def decoded(model, ids, cache, start=0):
    steps = [model(column.clone(), cache=cache).logits for column in ids[:, start:].split(1, 1)]
    return torch.cat(steps, 1)


def operators_of(graph):
    names = (str(node.target) for node in graph.graph.nodes)
    return [name.split(".")[1] for name in names if name.startswith("sinkwell.")]


@pytest.fixture(scope="module")
def counted():
    """A model, its compiled form, and the graphs of that."""
    model, counter = one_layer(), CompileCounterWithBackend("aot_eager")
    return model, whole(model, counter), counter.graphs


def test_one_graph_decodes_at_every_length_and_for_every_cache_of_the_model(counted):
    (model, compiled, graphs), ids = counted, random_ids(80, 2)
    expected = model(ids).logits
    for _ in range(2):
        cache = SinkwellCache(model)
        assert_close(compiled(ids[:, :9], cache=cache).logits, expected[:, :9])
        assert_close(decoded(compiled, ids, copy.copy(cache), 9), expected[:, 9:])
        assert cache.get_seq_length() == 9
        del cache
        gc.collect()
    step, prompt = sorted(graphs, key=operators_of)
    assert operators_of(prompt) == ["read_uncompiled"]
    assert operators_of(step) == ["begin_step", "step_attention", "commit_step"]
    assert sum("linear" in str(node.target) for node in step.graph.nodes) == 7 + 1


def test_a_step_that_fails_in_the_graph_leaves_the_cache_as_it_was(counted):
    (model, compiled, _), ids = counted, random_ids(12, 2)
    expected, cache = model(ids).logits, SinkwellCache(model)
    model(ids[:, :8], cache=cache)
    uses = [
        lambda: cache.crop(-1) or model(ids[:, 7:8], cache=cache),
        lambda: model(ids[:, 8:], cache=copy.copy(cache)),
        lambda: pickle.dumps(cache),
        lambda: model(ids[:, 8:], cache=cache) and cache.crop(-4),
        lambda: None,
    ]
    for use in uses:
        with pytest.raises(IndexError):
            compiled(torch.tensor([[1], [97]]), cache=cache)
        assert cache.get_seq_length() == 8
        use()
    assert_close(decoded(compiled, ids, cache, 8), expected[:, 8:])
    cache.batch_repeat_interleave(2)
    with pytest.raises(sw.ArgumentError, match="input has 2 rows, but the cache holds 4"):
        decoded(compiled, ids, cache)


def test_generate_gives_the_stock_text_for_a_padded_batch_and_takes_it_up_again():
    model, ids = one_layer(), random_ids(12, 2)
    mask = (torch.arange(12) >= torch.tensor([[0], [4]])).long()
    options = {"attention_mask": mask, "max_new_tokens": 20, "do_sample": False}
    expected, counter = model.generate(ids, **options), CompileCounterWithBackend("eager")
    model.forward = whole(model.forward, counter)
    cache = SinkwellCache(model)
    assert torch.equal(model.generate(ids, cache=cache, **options), expected)
    assert counter.frame_count == 2
    assert torch.equal(model.generate(ids, cache=cache, **options), expected)


def test_drafts_from_the_prompt_start_over_inside_the_graph():
    model, ids = one_layer(), random_ids(6).repeat(1, 3)
    expected = model.generate(ids, max_new_tokens=6, do_sample=False)
    cache = SinkwellCache(model)
    model(ids, cache=cache)
    torch.compiler.reset()
    model.compile(backend="eager", fullgraph=True, dynamic=True)
    found = model.generate(ids, cache=cache, max_new_tokens=6, prompt_lookup_num_tokens=2)
    assert torch.equal(found, expected)


def test_streams_run_on_several_threads_while_another_is_inside_a_chunk():
    model, ids = one_layer(), random_ids(40)
    stock, expected = model(ids).logits, model(ids, cache=SinkwellCache(model, window=8)).logits
    assert (stock - expected).abs().max() > 0.1
    compiled, other = whole(model), one_layer()
    inside, done = threading.Event(), threading.Event()
    other.model.norm.register_forward_hook(lambda *_: (inside.set(), done.wait(60), None)[-1])

    @torch.no_grad()
    def stream(cache):
        return decoded(compiled, ids, cache)

    caches = [SinkwellCache(model, window=8) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        waiting = pool.submit(other, ids, cache=SinkwellCache(other))
        try:
            assert inside.wait(60)
            assert_close(stream(caches[0]), expected)
            assert_close(list(pool.map(stream, caches[1:])), [expected] * 2)
        finally:
            done.set()
        waiting.result()


@pytest.mark.parametrize("family", FEW_LAYERS)
def test_a_latent_shared_layers_and_a_hybrid_have_no_graph_break(family):
    model, ids = family_model(family, **FEW_LAYERS[family]), random_ids(14)
    expected = model(ids).logits
    assert_close(decoded(whole(model), ids, SinkwellCache(model)), expected)


def test_a_column_may_hold_padding_and_repeat_the_cached_rows():
    model, ids = one_layer(), random_ids(8, 2).repeat_interleave(2, 0)
    mask = (torch.arange(8) >= torch.tensor([[3], [3], [1], [1]])).long()
    expected = model.model(ids, mask, cache=SinkwellCache(model)).last_hidden_state
    cache, decoder = SinkwellCache(model), whole(model.model)
    for end in range(1, 9):
        if end == 6:
            cache.batch_select_indices(torch.tensor([0, 2]))
        so_far = mask[:, :end].clone()
        torch._dynamo.maybe_mark_dynamic(so_far, 1)
        states = decoder(ids[:, end - 1 : end], so_far, cache=cache).last_hidden_state
        assert_close(states, expected[:, end - 1 : end])
        assert cache.batch_size == 4


def test_a_graph_break_in_the_decoder_is_only_slower():
    model, ids = one_layer(), random_ids(12)
    expected = model.model(ids, cache=SinkwellCache(model, window=4))[0]
    model.model.embed_tokens.register_forward_hook(torch.compiler.disable(lambda *_: None))
    torch.compiler.reset()
    decoder, cache = torch.compile(model.model, backend="eager"), SinkwellCache(model, window=4)
    found = [decoder(column.clone(), cache=cache)[0] for column in ids.split(1, 1)]
    assert_close(torch.cat(found, 1), expected)


def test_adapters_are_switched_between_compiled_calls():
    config = LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    model, ids = get_peft_model(one_layer(), config, "one"), random_ids(6)
    model.add_adapter("two", config)
    compiled, cache, seen = whole(model.eval()), SinkwellCache(model), []
    for name in ("one", "two"):
        model.set_adapter(name)
        if seen:
            with pytest.raises(sw.StateError, match="ran with the adapter 'one'"):
                compiled(ids[:, :1].clone(), cache=cache)
            cache.reset()
        seen.append(model(ids).logits)
        assert_close(decoded(compiled, ids, cache), seen[-1])
    assert (seen[0] - seen[1]).abs().max() > 0.1

    def with_another_scale(cache):
        model.get_decoder().layers[0].self_attn.v_proj.scaling["two"] = 2.0
        return model(ids, cache=cache)

    # An operator would read the prompt with the old scale.
    with pytest.raises(torch._dynamo.exc.Unsupported, match="_serve"):
        whole(with_another_scale)(SinkwellCache(model))


def test_calls_whose_output_is_unused_are_kept_and_a_backward_pass_is_refused():
    model, ids = one_layer(), random_ids(7)
    expected, cache = model(ids).logits, SinkwellCache(model)

    def read_all(ids, cache):
        model(ids[:, :6], cache=cache)
        return model(ids[:, 6:], cache=cache).logits

    with torch.enable_grad():
        logits = whole(read_all, "aot_eager")(ids, cache)
        assert_close(logits, expected[:, 6:])
        with pytest.raises(sw.StateError, match="no backward pass"):
            logits.sum().backward()
