"""A decode step only queues work."""

import copy

import pytest
import torch
from gpu_models import assert_close, left_padded, new_cache, on, tiny_model

import sinkwell as sw
from models import LONG_ROPE, random_ids
from sinkwell.transformers._model import glance
from sinkwell.transformers._text import history

IDS = random_ids(6, rows=2)


def waits_after_the_prompt(record_waits, model, ids, **options):
    """Anyone's inside the model, and sinkwell's in the loop of `generate`, which has its own."""
    with record_waits() as waits:
        starts, ends = [], []
        model.register_forward_pre_hook(lambda *_: starts.append(len(waits)), prepend=True)
        model.register_forward_hook(lambda *_: ends.append(len(waits)))
        model.generate(ids, max_new_tokens=4, **options)
    assert len(ends) > 1
    assert waits.ours(before=ends[0]), "a new text does wait, and the recorder must see that"
    for start, end in zip(starts[1:], ends[1:], strict=True):
        assert waits[start:end] == []
    return waits.ours(after=ends[0])


@pytest.mark.parametrize(
    ("model_type", "options"),
    [("llama", {"window": 4}), ("gpt2", {}), ("qwen3_next", {})],
)
def test_generate_on_a_padded_batch(gpu, record_waits, monkeypatch, model_type, options):
    monkeypatch.setattr(glance, "GPU_INTERVAL", 2)
    # GPT-2 itself would look for a pad token among the ids.
    model = on(gpu, tiny_model(model_type, pad_token_id=None))
    given = {"attention_mask": left_padded(IDS, 0, 2).to(gpu), "do_sample": True}
    if model_type == "gpt2":
        given["token_type_ids"] = torch.ones_like(IDS).to(gpu)
    cache = new_cache(model, **options)
    assert waits_after_the_prompt(record_waits, model, IDS.to(gpu), cache=cache, **given) == []


def test_a_rope_that_rewrites_its_frequencies_is_no_change_of_the_model(gpu, record_waits):
    factors = {"short_factor": [1.0] * 32, "long_factor": [3.0] * 32}
    model = on(gpu, tiny_model(rope_parameters=LONG_ROPE["rope_parameters"] | factors))
    with record_waits() as waits:
        cache = new_cache(model)
        model(IDS.to(gpu), cache=cache)
        before = len(waits)
        model(IDS[:, :1], cache=cache)
    assert before > 0
    assert waits.ours(after=before) == []


def test_drafts_are_verified_and_taken_back(gpu, record_waits):
    model, ids = on(gpu, tiny_model()), IDS[:1, :3].repeat(1, 3).to(gpu)
    options = {"cache": new_cache(model), "prompt_lookup_num_tokens": 2}
    assert waits_after_the_prompt(record_waits, model, ids, **options) == []


def test_beams_wait_only_to_learn_which_rows_go_on(gpu, record_waits):
    model = on(gpu, tiny_model())
    options = {"cache": new_cache(model), "num_beams": 2}
    found = waits_after_the_prompt(record_waits, model, IDS[:1].to(gpu), **options)
    assert found == ["batch_select_indices"] * 4


def test_a_loop_of_ones_own_never_waits_at_all(gpu, record_waits):
    model, mask = on(gpu, tiny_model()), left_padded(IDS, 0, 2)
    cache = new_cache(model)
    logits = model(IDS.to(gpu), attention_mask=mask, cache=cache).logits
    nodes = IDS[:1, :3].to(gpu)
    with record_waits() as waits:
        logits = model(logits[:, -1:].argmax(2), cache=cache).logits
        model(inputs_embeds=model.model.embed_tokens(logits.argmax(2)), cache=cache)
        mask = torch.cat([mask, torch.tensor([[1, 1, 1], [1, 1, 0]])], 1)
        model(logits.argmax(2), attention_mask=mask, cache=cache)
        cache.crop(-2)
        fork = copy.copy(cache)
        fork.batch_select_indices([0])
        with fork.drafts(sw.Tree([-1, 0, 0])) as drafts:
            model(nodes, position_ids=drafts.positions, cache=fork)
            drafts.accept([0, 2])
    assert waits == []
    assert (cache.get_seq_length(), fork.get_seq_length()) == (7, 9)


def test_ids_that_are_still_on_their_way_go_into_the_digest(gpu, monkeypatch):
    monkeypatch.setattr(history, "BLOCK", 2)
    reference = tiny_model(num_hidden_layers=1)
    model, ids = on(gpu, reference), random_ids(10)
    ours, theirs = (new_cache(each, window=2, rewind=0) for each in (model, reference))
    token, there = torch.zeros(1, 1, dtype=torch.int64, device=gpu), ids.to(gpu)
    for column in range(9):
        # The caller writes the next token over this one.
        model(token.copy_(there[:, column, None]), cache=ours)
    reference(ids[:, :9], cache=theirs)
    with pytest.raises(sw.ArgumentError, match="departs from the cached one long ago"):
        ours.align(ids.flip(1))
    assert ours.align(ids) == 9
    assert_close(model(there[:, 9:], cache=ours).logits, reference(ids[:, 9:], cache=theirs).logits)
