"""Reading a cache, converting it, and joining and splitting its rows, against stock attention."""

import copy
import pickle

import pytest
import torch

import sinkwell as sw
from models import (
    LONG_ROPE,
    assert_close,
    family_model,
    random_ids,
    small_model,
    tokens_read,
    window_mask,
)
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes
from transformers import DynamicCache, StaticCache

# Full, sliding, shared, latent, learned positions, chunked and recurrent.
KINDS = ("llama", "gemma2", "gemma3n_text", "deepseek_v3", "gpt2", "llama4_text", "qwen3_next")
each_kind = pytest.mark.parametrize("model_type", KINDS)
IDS = random_ids(90, rows=2)
MASK = torch.ones_like(IDS)
MASK[0, :43] = 0


def logits(model, cache, start, end, ids=IDS, mask=MASK):
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, start:end]
    call = {"attention_mask": mask[:, :end], "position_ids": positions, "cache": cache}
    return model(ids[:, start:end], **call).logits


def stock_cache(model, end, **text):
    cache = DynamicCache(config=model.config)
    logits(model, cache, 0, end, **text)
    return cache


def own_cache(model, end, **options):
    cache = SinkwellCache(model, **options)
    logits(model, cache, 0, end)
    return cache


def having_read(model, ids, **options):
    cache = SinkwellCache(model, **options)
    if len(ids):
        model(ids[None], cache=cache)
    return cache


@each_kind
def test_layers_have_the_tensors_that_stock_has_with_zeros_at_padding(model_type):
    model = family_model(model_type)
    ours, stock = own_cache(model, 47), stock_cache(model, 47)
    for index, (own, other) in enumerate(zip(ours.layers, stock.layers, strict=False)):
        for name in ("keys", "values"):
            found, expected = getattr(own, name), getattr(other, name, None)
            if expected is None:
                assert found is None
                continue
            seen = MASK[:, :47].clone()
            if (model_type, index) == ("llama4_text", 0):
                seen[1, :40] = 0  # earlier chunks
            assert_close(found, expected * seen[:, None, -expected.shape[2] :, None])


def test_a_streaming_layer_has_its_sink_tokens_and_then_its_window_rotated_as_stock_would():
    model = small_model().to(torch.bfloat16)
    ours = own_cache(model, 50, window=10, sink_tokens=2, storage="f32").layers[0].keys
    stock = stock_cache(model, 50).layers[0].keys
    assert ours.dtype == torch.bfloat16
    torch.testing.assert_close(ours[1], stock[1][:, [0, 1, *range(41, 50)]], atol=0.05, rtol=0.02)
    torch.testing.assert_close(ours[0, :, 4:], stock[0, :, 43:], atol=0.05, rtol=0.02)
    assert not ours[0, :, :4].any()


def test_the_tensors_are_copies():
    model = small_model()
    cache = own_cache(model, 50)
    cache.layers[0].values.zero_()
    assert cache.layers[0].values.any()
    assert SinkwellCache(model).layers[0].keys is None


@each_kind
@pytest.mark.parametrize("end", [46, 52, 63, 75])
def test_a_conversion_in_either_direction_goes_on_with_the_logits_of_stock(model_type, end):
    # Stock Llama 4 would scale a padded row's queries by their column, and not as if it were alone.
    settings = {"attn_temperature_tuning": False} if model_type == "llama4_text" else {}
    model = family_model(model_type, **settings)
    stock = stock_cache(model, end)
    converted = SinkwellCache.from_dynamic(model, stock, IDS, MASK, max_forward=16)
    back = own_cache(model, end).to_dynamic()
    assert converted.get_seq_length() == back.get_seq_length() == end
    assert torch.equal(converted.attention_mask(), MASK[:, :end])
    for start, stop in ((end, end + 1), (end + 1, 90)):
        expected = logits(model, stock, start, stop)
        assert_close(logits(model, converted, start, stop), expected)
        assert_close(logits(model, back, start, stop), expected)


@pytest.mark.parametrize("length", [8, 9, 10, 11, 40])
def test_a_converted_cache_goes_back_only_as_far_as_stock_had_the_keys(length):
    model, ids = family_model("gemma2"), IDS[:1]
    cache = SinkwellCache.from_dynamic(model, model(ids[:, :length]).cache, ids)
    cache = pickle.loads(pickle.dumps(cache))
    if length > 9:
        with pytest.raises(sw.ArgumentError, match="cannot go back"):
            cache.crop(-1)
    else:
        cache.crop(-5)
    start = cache.get_seq_length()
    assert_close(model(ids[:, start:], cache=cache).logits, model(ids).logits[:, start:])


def test_generate_reads_only_what_a_converted_cache_lacks():
    model, greedy = small_model(), {"max_new_tokens": 6, "do_sample": False}
    first = model.generate(IDS[:1, :30], return_dict_in_generate=True, **greedy)
    expected = model.generate(first.sequences, **greedy)
    cache = SinkwellCache.from_dynamic(model, first.cache, first.sequences)
    read = tokens_read(model)
    assert torch.equal(model.generate(first.sequences, cache=cache, **greedy), expected)
    assert read == [1] * 6


def test_a_stock_cache_can_begin_a_stream_and_a_stream_goes_back_only_while_it_is_whole():
    model, ids = small_model(), IDS[:1]
    options = {"window": 20, "sink_tokens": 2}
    cache = SinkwellCache.from_dynamic(model, model(ids[:, :21]).cache, ids, **options)
    found = model(ids[:, 21:], cache=cache.to_dynamic()).logits
    assert_close(found, model(ids).logits[:, 21:])
    expected = model(ids, cache=SinkwellCache(model, **options)).logits
    assert_close(model(ids[:, 21:], cache=cache).logits, expected[:, 21:])
    with pytest.raises(sw.ArgumentError, match="outgrown window=20"):
        cache.to_dynamic()
    plain = SinkwellCache.from_dynamic(
        model, model(ids[:, :21]).cache, ids, streaming=False, **options
    )
    expected = model(ids, attention_mask=window_mask(90, 2, 20)).logits
    assert_close(model(ids[:, 21:], cache=plain).logits, expected[:, 21:])


def test_conversions_that_would_differ_from_stock_are_refused():
    model = family_model("mistral")
    stock, gapped = stock_cache(model, 60), MASK.clone()
    gapped[1, 55:58] = 0
    for words, arguments, options in [
        ("must be a DynamicCache", (StaticCache(config=model.config, max_cache_len=8), IDS), {}),
        ("input_ids has 59 columns", (stock, IDS[:, :59]), {}),
        (r"keys of shape \[2, 2, 8, 16\]", (stock, IDS[:1]), {}),
        ("sink_tokens=4 needs", (stock, IDS, MASK), {"window": 5}),
        ("padding follows a token", (stock, IDS, gapped), {}),
    ]:
        with pytest.raises(sw.ArgumentError, match=words):
            SinkwellCache.from_dynamic(model, *arguments, **options)
    cache = SinkwellCache(model)
    logits(model, cache, 0, 60, mask=gapped)
    with pytest.raises(sw.ArgumentError, match="padding after its first token"):
        cache.to_dynamic()
    full, short = small_model(), torch.ones(1, 12, dtype=torch.int64)
    short[0, 2:9] = 0
    narrow = SinkwellCache(full, window=6)
    full(IDS[:1, :12], attention_mask=short, cache=narrow)
    with pytest.raises(sw.ArgumentError, match="padding after its first token"):
        narrow.to_dynamic()
    assert SinkwellCache.join(cache.split()).to_dynamic().get_seq_length() == 57
    model.model.norm.weight.add_(1)
    with pytest.raises(sw.StateError, match="has changed"):
        cache.to_dynamic()


@each_kind
def test_conversations_decode_as_one_batch_and_go_on_alone(model_type):
    model, texts = family_model(model_type), random_ids(100, rows=4)
    expected = model(texts, use_cache=False).logits
    lengths = [70, 5, 0, 70]
    caches = [
        having_read(model, text[:n], max_forward=6 + n)
        for text, n in zip(texts, lengths, strict=True)
    ]
    before = sum(cache.bytes_in_use for cache in caches)
    batch = SinkwellCache.join(caches)
    assert batch.bytes_in_use == before
    mask = batch.attention_mask()
    assert mask.tolist() == [[0] * (70 - n) + [1] * n for n in lengths]
    for counts in ([1, 1, 1, 1], [3, 14, 9, 1], [1, 1, 1, 1]):
        new = torch.tensor([[0] * (max(counts) - n) + [1] * n for n in counts])
        ids = torch.zeros_like(new)
        ids[new.bool()] = torch.cat(
            [t[n : n + c] for t, n, c in zip(texts, lengths, counts, strict=True)]
        )
        mask = torch.cat([mask, new], 1)
        found = model(ids, attention_mask=mask, cache=batch).logits
        for row, count in enumerate(counts):
            assert_close(found[row, -count:], expected[row, lengths[row] : lengths[row] + count])
            lengths[row] += count
    for group, starts in ((batch.split(), lengths), (caches, [70, 5, 0, 70])):
        for row, (cache, start) in enumerate(zip(group, starts, strict=True)):
            assert cache.get_seq_length() == start
            assert_close(
                model(texts[None, row, start:], cache=cache).logits[0], expected[row, start:]
            )


@pytest.mark.parametrize("mode", [{}, {"num_beams": 2}])
def test_a_joined_cache_generates_in_one_pass_for_each_token(mode):
    model, call = small_model(), {"max_new_tokens": 5, "do_sample": False, **mode}
    expected = model.generate(IDS[:, :60], attention_mask=MASK[:, :60], **call)
    batch = SinkwellCache.join([having_read(model, IDS[0, 43:59]), having_read(model, IDS[1, :59])])
    read = tokens_read(model)
    found = model.generate(IDS[:, :60], attention_mask=MASK[:, :60], cache=batch, **call)
    assert torch.equal(found, expected)
    assert read == [2] + [2 * mode.get("num_beams", 1)] * 4


def test_a_joined_cache_does_what_any_other_does(tmp_path):
    model = small_model()
    expected = logits(model, stock_cache(model, 50), 50, 90)
    short, long = having_read(model, IDS[0, 43:55]), having_read(model, IDS[1, :55])
    batch = SinkwellCache.join([SinkwellCache.join([short, long]), long])
    batch.batch_select_indices(torch.tensor([0, 2]))
    batch.crop(-5)
    for twin in (copy.deepcopy(batch), pickle.loads(pickle.dumps(batch)), batch.to_dynamic()):
        assert_close(logits(model, twin, 50, 90), expected)
    batch.batch_select_indices(torch.tensor([1]))
    with batch.drafts(sw.Tree([-1, -1])) as drafts:
        assert_close(model(IDS[None, :, 50], cache=batch).logits[0, 1], expected[1, 0])
        drafts.accept([1])
    batch.save(tmp_path / "row")
    assert batch.load(tmp_path / "row") == 51
    assert_close(model(IDS[1:, 51:], cache=batch).logits, expected[1:, 1:])
    batch.reset()
    assert_close(logits(model, batch, 0, 90)[:, 50:], expected)


def test_rows_from_a_prefix_index_go_back_into_it_after_a_split():
    model = small_model()
    prefixes = SinkwellPrefixes(SinkwellCache(model))
    batch = SinkwellCache.join([prefixes.lookup(IDS[:1]), SinkwellCache(model)])
    model(IDS[:, :70], cache=batch)
    with pytest.raises(sw.ArgumentError, match="several pools"):
        SinkwellPrefixes(batch)
    assert prefixes.insert(batch.split()[0])
    found = prefixes.lookup(IDS[:1])
    assert found.get_seq_length() == 70
    assert_close(model(IDS[:1, 70:], cache=found).logits, model(IDS[:1]).logits[:, 70:])


def test_a_row_that_has_no_room_stops_the_step_for_all():
    model = small_model()
    roomy = having_read(model, IDS[0, :64])
    batch = SinkwellCache.join(
        [roomy, having_read(model, IDS[1, :64], max_bytes=roomy.bytes_in_use)]
    )
    before = batch.bytes_in_use
    with pytest.raises(sw.CapacityError):
        model(IDS[:, 64:65], cache=batch)
    assert (batch.get_seq_length(), batch.bytes_in_use) == (64, before)
    assert_close(model(IDS[:1, 64:], cache=batch.split()[0]).logits, model(IDS[:1]).logits[:, 64:])


def test_caches_that_do_not_go_together_are_refused():
    model, other = small_model(**LONG_ROPE), small_model()
    cache = having_read(model, IDS[0, :9])
    for words, caches in [
        ("a list of SinkwellCaches", []),
        ("a list of SinkwellCaches", cache),
        ("a list of SinkwellCaches", [cache, DynamicCache()]),
        ("for another model", [cache, SinkwellCache(other)]),
        ("other layers", [cache, SinkwellCache(model, storage="int8")]),
        ("other frequencies", [cache, having_read(model, IDS[0])]),
    ]:
        with pytest.raises(sw.ArgumentError, match=words):
            SinkwellCache.join(caches)
    with pytest.raises(sw.ArgumentError, match="other frequencies"):
        own_cache(model, 90).split()
    model.model.norm.weight.add_(1)
    with pytest.raises(sw.ArgumentError, match="weights differ"):
        SinkwellCache.join([cache, having_read(model, IDS[0, :9])])
