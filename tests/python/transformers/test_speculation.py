"""transformers' speculative modes, against plain decoding with a cache that never saw a draft."""

import copy
import tracemalloc

import pytest
import torch

import sinkwell as sw
from models import assert_close, random_ids, small_model, tokens_read
from sinkwell.transformers import SinkwellAssistant, SinkwellCache

PROMPT = random_ids(20).repeat(1, 4)


def draft_of(model, tokens=6):
    """A noisy copy, which is right about as often as it is wrong."""
    draft = copy.deepcopy(model)
    for weight in draft.parameters():
        weight += 0.01 * torch.randn_like(weight)
    draft.generation_config.num_assistant_tokens = tokens
    draft.generation_config.assistant_confidence_threshold = 0.0
    return draft


def mode_of(name, model, **policy):
    if name == "lookup":
        return {"prompt_lookup_num_tokens": 5}
    if name == "chunked prefill":
        return {"prefill_chunk_size": 7}
    draft = draft_of(model)
    return {"assistant_model": SinkwellAssistant(draft, **policy) if name == "bounded" else draft}


def generate(model, ids, cache, tokens=20, **call):
    call = {"attention_mask": torch.ones_like(ids), "max_new_tokens": tokens, **call}
    return model.generate(ids, cache=cache, **call)


@pytest.mark.parametrize("name", ["lookup", "stock", "bounded", "chunked prefill"])
@pytest.mark.parametrize(("model_type", "padding"), [("llama", 3), ("gpt2", 0)])
def test_two_turns_past_the_window_give_the_logits_of_plain_decoding(name, model_type, padding):
    model, ids = small_model(model_type), PROMPT
    policy = {"window": 16, "streaming": model_type == "llama", "rewind": 6, "max_forward": 32}
    mode, cache = mode_of(name, model, **policy), SinkwellCache(model, **policy)
    for _ in range(2):
        mask = (torch.arange(ids.shape[1]) >= padding).long()[None]
        call = {"attention_mask": mask, "return_dict_in_generate": True, "output_logits": True}
        found = generate(model, ids, cache, **call, **mode)
        expected = generate(model, ids, SinkwellCache(model, **policy), **call)
        assert torch.equal(found.sequences, expected.sequences)
        assert_close(found.logits, expected.logits)
        ids = torch.cat([found.sequences, PROMPT[:, :9]], 1)


def test_a_second_turn_reads_only_what_is_new_in_both_models():
    model = small_model()
    cache, assistant = SinkwellCache(model, window=16), SinkwellAssistant(draft_of(model), window=8)
    first = generate(model, PROMPT, cache, assistant_model=assistant)
    read, drafted = tokens_read(model), tokens_read(assistant.model)
    generate(model, torch.cat([first, random_ids(9)], 1), cache, assistant_model=assistant)
    assert read[0] == 1 + 9 + 6
    assert 1 + 9 <= drafted[0] <= 3 + 9
    # Some drafts were accepted, and some were not.
    assert len(read) < 20 < sum(read[1:])


def test_a_draft_equal_to_the_model_is_always_right_whatever_its_cache_held_before():
    model = small_model()
    draft = draft_of(model, tokens=7)
    draft.load_state_dict(model.state_dict())
    assistant, read = SinkwellAssistant(draft, window=16, rewind=7), tokens_read(model)
    # Then come the same text, an edit within reach of a rewind, one beyond it, and pad tokens.
    late, early = PROMPT.clone(), PROMPT.clone()
    late[0, -2], early[0, 1] = 96, 96
    for ids in (PROMPT, PROMPT, late, early, PROMPT % 2):
        read.clear()
        generate(model, ids, SinkwellCache(model, window=16), 8, assistant_model=assistant)
        assert read == [80 + 7]


def test_the_draft_models_cache_stays_bounded():
    model = small_model()
    assistant = SinkwellAssistant(draft_of(model), window=16, rewind=6)
    generate(model, random_ids(2000), SinkwellCache(model, window=16), assistant_model=assistant)
    assert assistant.cache.get_seq_length() > 2000
    # 2 layers x 3 pages x 64 tokens x 2 heads x 32 channels x 4 bytes.
    assert assistant.cache.bytes_in_use <= 2 * 3 * 64 * 2 * 32 * 4


def test_what_the_cache_remembers_of_the_text_stays_bounded(monkeypatch):
    monkeypatch.setattr("sinkwell.transformers._text.history.BLOCK", 16)
    model, ids = small_model(num_hidden_layers=1), random_ids(500)
    cache = SinkwellCache(model, window=16)
    model(ids, cache=cache)
    tracemalloc.start()
    for _ in range(20):
        model(ids, cache=cache)
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/history.py")])
    tracemalloc.stop()
    assert 0 < sum(trace.size for trace in ours.traces) < 2000


@pytest.mark.parametrize("name", ["lookup", "bounded"])
def test_sampling_draws_what_it_draws_with_stock_caches(name):
    # A stock draft model would take a sampled pad token for padding.
    model = small_model("mistral", sliding_window=16, pad_token_id=None)
    mode = mode_of(name, model)
    stock = {key: getattr(value, "model", value) for key, value in mode.items()}

    def sample(cache, mode):
        torch.manual_seed(1)
        return generate(model, PROMPT, cache, do_sample=True, temperature=0.7, top_k=0, **mode)

    assert torch.equal(sample(SinkwellCache(model), mode), sample(None, stock))


@pytest.mark.parametrize("short", [0, 2])
def test_drafts_that_repeat_the_cached_text_do_not_pass_for_history(short):
    model = small_model()
    draft = draft_of(model)
    draft.load_state_dict(model.state_dict())
    cache = SinkwellCache(model, window=16)
    generate(model, PROMPT, cache, 1 + short)
    expected = generate(model, PROMPT, SinkwellCache(model, window=16))
    assert torch.equal(generate(model, PROMPT, cache, assistant_model=draft), expected)


def test_each_copy_and_crop_keeps_track_of_its_own_text():
    model = small_model()
    cache = SinkwellCache(model, window=16)
    model(PROMPT, cache=cache)
    twin = copy.copy(cache)
    twin.crop(-10)
    for each, kept in ((twin, 70), (cache, 80)):
        ids = torch.cat([PROMPT[:, :kept], random_ids(3)], 1)
        model(ids[:, kept:-1], cache=each)
        expected = generate(model, ids, SinkwellCache(model, window=16), 5)
        assert torch.equal(generate(model, ids, each, 5, prompt_lookup_num_tokens=3), expected)


def test_the_text_is_read_again_for_outputs_that_skipped_tokens_would_lack():
    model = small_model()
    cache = SinkwellCache(model)
    model(PROMPT[:, :-1], cache=cache)
    call = {"output_hidden_states": True, "return_dict_in_generate": True}
    found, expected = (
        generate(model, PROMPT, each, prompt_lookup_num_tokens=3, **call) for each in (cache, None)
    )
    assert_close(found.hidden_states, expected.hidden_states)


def test_more_drafts_than_the_reserve_are_refused_before_any_is_stored():
    model = small_model()
    cache = SinkwellCache(model, window=16, rewind=4)
    with pytest.raises(sw.ArgumentError, match=r"5 drafts .* rewind=5 or more"):
        generate(model, PROMPT, cache, prompt_lookup_num_tokens=5)
    assert cache.get_seq_length() == 0


def test_a_schedule_that_outgrows_the_reserve_leaves_no_draft_in_the_cache():
    model = small_model()
    draft = draft_of(model, tokens=4)
    draft.load_state_dict(model.state_dict())
    draft.generation_config.num_assistant_tokens_schedule = "heuristic"
    cache = SinkwellCache(model, window=16, rewind=4)
    with pytest.raises(sw.ArgumentError, match="6 drafts"):
        generate(model, PROMPT, cache, assistant_model=SinkwellAssistant(draft, window=16))
    assert cache.get_seq_length() == 80 + 4


def test_a_later_forward_may_ask_for_more_logits_than_the_reserve():
    model = small_model()
    cache = SinkwellCache(model, window=16, rewind=4)
    generate(model, PROMPT, cache, 3, prompt_lookup_num_tokens=4)
    assert model(PROMPT, cache=cache, logits_to_keep=50).logits.shape[1] == 50


def test_without_a_window_any_number_of_drafts_works():
    model = small_model()
    found = generate(model, PROMPT, SinkwellCache(model, rewind=0), prompt_lookup_num_tokens=70)
    assert torch.equal(found, generate(model, PROMPT, None))
