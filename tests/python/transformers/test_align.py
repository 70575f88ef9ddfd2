import pytest
import torch

import sinkwell as sw
from models import LONG_ROPE, assert_close, random_ids, small_model
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._text import history


def edited(ids, column, row=0):
    ids = ids.clone()
    ids[row, column] = ids[row, column] % 96 + 1
    return ids


def warm(model, ids, mask=None, **options):
    cache = SinkwellCache(model, **options)
    model(ids, attention_mask=mask, cache=cache)
    return cache


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda ids: edited(ids, 150), 150),
        (lambda ids: edited(ids, 136), 136),
        (lambda ids: edited(ids, 0), 0),
        (lambda ids: ids, 199),
        (lambda ids: ids[:, :180], 179),
        (lambda ids: torch.cat([ids, ids], 1), 200),
    ],
)
def test_an_aligned_cache_goes_on_as_if_it_had_only_seen_the_new_text(change, kept):
    model, ids = small_model(), random_ids(200)
    cache, text = warm(model, ids, window=16), change(ids)
    assert cache.align(text) == cache.get_seq_length() == kept
    expected = model(text, cache=SinkwellCache(model, window=16)).logits
    assert_close(model(text[:, kept:], cache=cache).logits, expected[:, kept:])


def test_an_edit_beyond_the_reserve_is_refused_only_once_keys_have_left_a_window():
    model, ids = small_model(), random_ids(200)
    cache = warm(model, ids, window=16)
    with pytest.raises(sw.ArgumentError, match=r"first 135 of the 200 .* reset\(\)"):
        cache.align(edited(ids, 135))
    assert cache.get_seq_length() == 200
    assert warm(model, ids).align(edited(ids, 3)) == 3
    assert SinkwellCache(model).align(ids) == 0


def test_a_batch_goes_back_to_its_earliest_edit_and_padding_counts():
    model, ids = small_model(), random_ids(40, rows=2)
    mask = torch.ones_like(ids)
    mask[1, :10] = 0
    cache = warm(model, ids, mask)
    assert cache.align(edited(ids, 5, row=1), mask) == 39
    assert cache.align(edited(edited(ids, 30), 25, row=1), mask) == 25
    mask[0, 20] = 0
    assert cache.align(ids, mask) == 20
    assert cache.align(ids) == 0


def test_old_tokens_are_remembered_as_a_digest(monkeypatch):
    monkeypatch.setattr(history, "BLOCK", 16)
    model, ids = small_model(), random_ids(500)
    cache = warm(model, ids, window=16, rewind=8, max_forward=50)
    assert len(cache._batch.rows[0].history.recent) < 8 + 2 * 16
    with pytest.raises(sw.ArgumentError, match="long ago"):
        cache.align(edited(ids, 70))
    assert cache.align(edited(ids, 492)) == 492


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (([1, 2, 3],), "input_ids is list"),
        ((random_ids(9)[0],), r"input_ids is \[9\]"),
        ((random_ids(9), torch.ones(1, 4)), r"attention_mask is \[1, 4\]"),
        ((random_ids(9, rows=2),), "has 2 rows"),
    ],
)
def test_a_malformed_text_is_refused(text, words):
    cache = warm(small_model(), random_ids(9))
    with pytest.raises(sw.ArgumentError, match=words):
        cache.align(*text)
    assert cache.get_seq_length() == 9


@pytest.mark.parametrize(
    ("cached", "text", "kept"), [(90, 50, 0), (50, 90, 0), (50, 60, 50), (80, 90, 80)]
)
def test_keys_are_not_kept_for_a_text_whose_length_gives_it_other_frequencies(cached, text, kept):
    model, ids = small_model(**LONG_ROPE), random_ids(90)
    cache = warm(model, ids[:, :cached])
    assert cache.align(ids[:, :text]) == kept
    assert_close(
        model(ids[:, kept:text], cache=cache).logits, model(ids[:, :text]).logits[:, kept:]
    )
