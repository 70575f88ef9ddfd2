"""`generate` on a cache that has read something, against a cache that has read nothing."""

import pytest
import torch

import sinkwell as sw
from models import LONG_ROPE, assert_close, family_model, random_ids, small_model, tokens_read
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._text import history

OLD = random_ids(60)
WINDOW = {"window": 16, "rewind": 8}
LOGITS = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}


def after(kept, new=7):
    """The old text's first tokens, and then others."""
    return torch.cat([OLD[:, :kept], OLD.repeat(1, 2)[:, kept : kept + new] % 96 + 1], 1)


def warm(model, ids=OLD, **options):
    cache = SinkwellCache(model, **options)
    model(ids, cache=cache)
    return cache


def assert_like_cold(model, cache, options, **call):
    """Returns how many tokens the first forward read."""
    torch.manual_seed(0)
    expected = model.generate(**call, **LOGITS, cache=SinkwellCache(model, **options))
    read = tokens_read(model)
    torch.manual_seed(0)
    found = model.generate(**call, **LOGITS, cache=cache)
    assert torch.equal(found.sequences, expected.sequences)
    assert_close(found.logits, expected.logits)
    return read[0]


@pytest.mark.parametrize(
    ("text", "read_in_full", "read_with_window"),
    [
        (after(60), 7, 7),
        (OLD, 1, 1),
        (OLD[:, :55], 1, 1),
        (OLD[:, :30], 1, 30),
        (after(55, 20), 20, 20),
        (after(30, 40), 40, 70),
        (after(0, 60), 60, 60),
        (after(0, 1), 1, 1),
    ],
)
def test_only_the_common_beginning_is_kept_and_none_if_it_has_left_the_window(
    text, read_in_full, read_with_window
):
    model = small_model()
    for options, read in (({}, read_in_full), (WINDOW, read_with_window)):
        assert assert_like_cold(model, warm(model, **options), options, input_ids=text) == read


@pytest.mark.parametrize(
    "mode",
    [
        {"num_beams": 2},
        {"do_sample": True, "num_return_sequences": 3},
        {"prefill_chunk_size": 5},
        {"prompt_lookup_num_tokens": 3},
    ],
)
def test_each_mode_follows_a_series_of_texts(mode, monkeypatch):
    monkeypatch.setattr(history, "BLOCK", 8)
    model = small_model()
    cache = warm(model, **WINDOW)
    for text in (after(58), after(58), after(3, 70), OLD[:, :9], OLD):
        assert_like_cold(model, cache, WINDOW, input_ids=text, **mode)


def test_batches_of_any_size_and_padding_follow_each_other():
    model = small_model()
    cache = warm(model)
    rows = torch.cat([after(50, 10), after(40, 20), after(45, 15)])
    assert assert_like_cold(model, cache, {}, input_ids=rows) == 3 * 20
    assert assert_like_cold(model, cache, {}, input_ids=rows[1:2]) == 1
    mask = torch.ones_like(rows)
    mask[0, :5] = 0
    for count in (3, 2, 3, 1):
        assert_like_cold(model, cache, {}, input_ids=rows[:count], attention_mask=mask[:count])


def test_embeddings_are_compared_too():
    model = small_model()
    cache, embed = SinkwellCache(model), model.get_input_embeddings()
    texts = [embed(text) for text in (OLD, after(50, 30), after(0, 90))]
    read = []
    model.model.norm.register_forward_hook(lambda _, states, __: read.append(states[0].shape[1]))
    for text, new in zip(texts, (60, 30, 90), strict=True):
        expected = model.generate(inputs_embeds=text, **LOGITS)
        read.clear()
        assert_close(
            model.generate(inputs_embeds=text, **LOGITS, cache=cache).logits, expected.logits
        )
        assert read[0] == new


def test_one_repeated_id_holds_the_place_of_a_soft_prompt_and_other_ids_never_drop_it_unasked():
    model = small_model()
    embed = model.get_input_embeddings()

    def after_embeddings(factor):
        cache = SinkwellCache(model)
        model(inputs_embeds=factor * embed(OLD[:, :9]), cache=cache)
        return cache

    cache = after_embeddings(-2)
    with pytest.raises(sw.ArgumentError, match="one repeated id"):
        model.generate(OLD, cache=cache, **LOGITS)
    for question in (OLD[:, 20:30], OLD[:, 30:35]):
        whole = torch.cat([-2 * embed(OLD[:, :9]), embed(question)], 1)
        found = model.generate(
            torch.cat([torch.full((1, 9), 7), question], 1), cache=cache, **LOGITS
        )
        assert_close(found.logits, model.generate(inputs_embeds=whole, **LOGITS).logits)
    for each in (cache, after_embeddings(1)):
        assert_like_cold(model, each, {}, input_ids=OLD)


def test_new_tokens_alone_continue_the_text_under_a_mask_that_covers_it_all():
    model, text = small_model(), after(60)
    call = {"attention_mask": torch.ones_like(text), **LOGITS}
    found = model.generate(text[:, 60:], **call, cache=warm(model))
    assert_close(found.logits, model.generate(text, **call).logits)


@pytest.mark.parametrize(("text", "read"), [(after(60), 7), (after(59), 66), (OLD, 60)])
def test_a_recurrent_state_goes_on_or_starts_afresh(text, read):
    model = family_model("qwen3_next")
    assert assert_like_cold(model, warm(model), {}, input_ids=text) == read


def test_a_text_whose_length_gives_it_other_frequencies_is_read_afresh():
    model = small_model(**LONG_ROPE)
    assert assert_like_cold(model, warm(model), {}, input_ids=after(60)) == 67
