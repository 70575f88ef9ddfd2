"""A module answers only from the keys of its present text, whatever has happened to it."""

import copy
import pickle
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PrefixTuningConfig, get_peft_model

import sinkwell as sw
from interrupts import at_every_line
from models import assert_close, random_ids, small_model, window_mask
from programs import logits_of
from sinkwell.executorch import replace_cache
from sinkwell.executorch._export import trace, write

IDS = random_ids(200)
OTHER = IDS.flip(1)


def rings_of(model):
    return replace_cache(model, attention_sink=(3, 8), streaming=False, max_forward=70)


def expected(model, ids):
    return model(ids, attention_mask=window_mask(ids.shape[1], 3, 8)).logits


def feed(rings, ids, start, stop):
    return rings(ids[:, start:stop], torch.arange(start, stop))


def interrupt_each_line(model, length, act, outcomes, where):
    """From `length` tokens of IDS, the rings go on with one of `outcomes`: (text, length)."""
    rings = rings_of(model)
    logits_of(rings, IDS[:, :length])
    memories = [each.clone() for each in rings.buffers(recurse=False)]
    answers = [expected(model, ids[:, : at + 1])[:, at:] for ids, at in outcomes]

    def prepare():
        for memory, held in zip(rings.buffers(recurse=False), memories, strict=True):
            memory.copy_(held)

    def check(_):
        found = {}
        for at in {at for _, at in outcomes}:
            with suppress(sw.StateError):
                found[at] = feed(rings, IDS, at, at + 1)
        ((at, logits),) = found.items()
        assert any(
            length == at and torch.allclose(logits, answer, atol=2e-5)
            for (_, length), answer in zip(outcomes, answers, strict=True)
        )

    return at_every_line(prepare, lambda _: act(rings), check, where)


def test_an_interrupted_chunk_is_in_every_ring_or_in_none():
    model = small_model()
    before = model(IDS).logits
    outcomes, where = [(IDS, 125), (IDS, 195)], ("/sinkwell/", "/modeling_llama.py")
    assert interrupt_each_line(model, 125, lambda r: feed(r, IDS, 125, 195), outcomes, where) > 200
    assert torch.equal(model(IDS).logits, before)


def test_an_interrupted_new_text_is_never_mixed_with_an_old_one_as_long():
    outcomes = [(IDS, 9), (torch.cat([OTHER[:, :9], IDS[:, 9:]], 1), 9)]
    where = ("/sinkwell/executorch/",)
    assert interrupt_each_line(small_model(), 9, lambda r: feed(r, OTHER, 0, 9), outcomes, where)


def test_an_interrupted_write_leaves_the_old_file_or_the_new_one_and_nothing_else(tmp_path):
    path, program = tmp_path / "model.pte", SimpleNamespace(write_to_file=lambda f: f.write(b"new"))

    def check(_):
        assert [each.read_bytes() for each in tmp_path.iterdir()] in ([b"old"], [b"new"])

    assert (
        at_every_line(lambda: path.write_bytes(b"old"), lambda _: write(program, path), check) > 8
    )


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_goes_on_by_itself(twin_of):
    model = small_model()
    rings = rings_of(model)
    feed(rings, IDS, 0, 30)
    twin = twin_of(rings)
    assert_close(feed(rings, OTHER, 0, 30), expected(model, OTHER[:, :30]))
    assert_close(feed(twin, IDS, 30, 40), expected(model, IDS[:, :40])[:, 30:])


def with_two_adapters():
    config = LoraConfig(r=2, target_modules=["k_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(small_model(), config, "first")
    model.add_adapter("second", config)
    return model.eval()


def test_a_text_does_not_go_on_under_another_adapter():
    model = with_two_adapters()
    rings = rings_of(model)
    feed(rings, IDS, 0, 30)
    layers = [each for each in rings.modules() if hasattr(each, "lora_A")]
    for each in layers:
        each.set_adapter("second")
    with pytest.raises(sw.ArgumentError, match="max_forward"):
        feed(rings, IDS, 0, 71)
    with pytest.raises(sw.StateError, match=r"'first'.*'second'"):
        feed(rings, IDS, 30, 40)
    model.set_adapter("second")
    assert_close(logits_of(rings, IDS), expected(model, IDS))


def test_a_text_does_not_go_on_once_the_shared_weights_have_changed():
    model = small_model()
    rings = rings_of(model)
    feed(rings, IDS, 0, 30)
    model.model.layers[0].self_attn.k_proj.weight.data *= 2
    with pytest.raises(sw.StateError, match="weights differ"):
        feed(rings, IDS, 30, 40)
    model.model.layers[0].self_attn.k_proj.weight.data /= 2
    assert_close(feed(rings, IDS, 30, 40), expected(model, IDS[:, :40])[:, 30:])


def test_lora_is_traced_and_a_learned_prefix_is_refused():
    model = with_two_adapters()
    assert_close(logits_of(trace(rings_of(model), 16).module(), IDS), expected(model, IDS))
    config = PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(sw.ArgumentError, match="only plain LoRA"):
        rings_of(get_peft_model(small_model(), config))


@pytest.mark.parametrize("positions", [[3], 3, torch.tensor(3), torch.tensor([[3]]), torch.ones(0)])
def test_positions_of_another_kind_are_refused(positions):
    with pytest.raises(sw.ArgumentError, match="a tensor with one axis"):
        rings_of(small_model())(IDS[:, :1], positions)
