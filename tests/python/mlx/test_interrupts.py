"""Ctrl-C at each line of sinkwell and of mlx-lm."""

import copy
import functools

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.generate import generate_step, speculative_generate_step
from mlx_lm.models import cache as stock

from interrupts import EVERY_VISIT, at_every_line
from mlx_models import FAMILIES, MIXED, logits, probe, random_ids, small_model
from sinkwell.mlx import RotatingKVCache, load_prompt_cache, make_prompt_cache, save_prompt_cache

WHERE = ("/sinkwell/", "/mlx_lm/")
# What a generation runs between its forwards. The long run takes all lines.
LOOP = WHERE if EVERY_VISIT else ("/mlx_lm/generate.py", "/mlx_lm/models/cache.py")
IDS = random_ids(24)


def warm(model, **options):
    """Makes caches that have read 12 tokens, and so have wrapped."""
    caches = make_prompt_cache(model, **options)
    logits(model, caches, IDS[:12], 12)
    return functools.partial(copy.deepcopy, caches)


def length_of(caches):
    (length,) = {int(mx.array(each.offset).item()) for each in caches if hasattr(each, "offset")}
    return length


def checker(model, text, lengths, tolerance=2e-5):
    """The caches hold one of these lengths of the text, and go on from there."""
    expected = np.array(model(text[None])[0])

    def check(caches):
        length = length_of(caches)
        assert length in lengths
        found = logits(model, caches, text[length : length + 2], 2)
        np.testing.assert_allclose(found, expected[length : length + 2], atol=tolerance)

    return check


@pytest.mark.parametrize(("family", "where"), [("llama", WHERE), ("lfm2", ("/mlx_lm/",))])
def test_a_forward_happens_in_every_layer_or_in_none(family, where):
    model = small_model(family, **FAMILIES[family])
    before = model(IDS[None])

    def act(caches):
        model(IDS[None, 12:17], cache=caches)

    assert at_every_line(warm(model, rewind=0), act, checker(model, IDS, (12, 17)), where) > 90
    assert mx.array_equal(model(IDS[None]), before)


def test_a_forward_of_a_batch_does_too():
    model = small_model(**MIXED)
    make, check = warm(model), checker(model, IDS, (12, 17))

    def act(batch):
        model(mx.stack([IDS[12:17]] * 2), cache=batch)

    def check_rows(batch):
        assert batch[0].offset[0] == batch[0].offset[1]
        check([each.extract(1) for each in batch])

    def prepare():
        return [each.merge([each, each]) for each in make()]

    assert at_every_line(prepare, act, check_rows, ("/mlx/_batch.py",)) > 10


def test_a_generation_leaves_whole_chunks_even_while_it_quantises():
    model = small_model(**MIXED)

    def act(caches):
        options = {"prefill_step_size": 3, "kv_bits": 8, "quantized_kv_start": 15}
        steps = generate_step(IDS[12:17], model, prompt_cache=caches, max_tokens=1, **options)
        return [token for token, _ in steps]

    text = mx.concatenate([IDS[:17], mx.array(act(warm(model)())), IDS[:2]])
    check = checker(model, text, (12, 15, 16, 17, 18), tolerance=0.02)
    assert at_every_line(warm(model), act, check, LOOP) > 50


def test_quantising_and_trimming_leave_a_layer_whole():
    def prepare():
        cache = RotatingKVCache(8, rewind=4)
        probe(cache, 20)
        return [cache]

    def act(caches):
        caches[0] = caches[0].to_quantized(bits=8)
        caches[0].trim(3)

    def check(caches):
        mean = {17: 13.5, 20: 16.5}[caches[0].offset]
        assert probe(caches[0], 1) == pytest.approx([mean], abs=0.5)

    assert at_every_line(prepare, act, check) > 100


def test_a_trim_happens_in_every_layer_or_in_none():
    model = small_model(**MIXED)
    check = checker(model, IDS, (9, 12))
    assert at_every_line(warm(model), lambda c: stock.trim_prompt_cache(c, 3), check, WHERE) > 30


def test_speculation_leaves_the_layers_level():
    model, draft = small_model(**MIXED), small_model(seed=1)
    makers = warm(model), warm(draft)

    def act(caches):
        options = {"max_tokens": 1, "num_draft_tokens": 1}
        list(speculative_generate_step(IDS[12:13], model, draft, prompt_cache=caches, **options))

    guess = draft(IDS[None, :13])[0, -1:].argmax(-1)
    text = mx.concatenate([IDS[:13], guess, IDS[:2]])
    # mlx-lm takes the draft back on its way out, even if the model has not read it.
    check = checker(model, text, (11, 12, 13, 14))
    points = at_every_line(lambda: makers[0]() + makers[1](), act, lambda c: check(c[:2]), LOOP)
    assert points > 50


def test_a_save_leaves_the_old_file_or_the_new_one_and_nothing_else(tmp_path):
    model, path = small_model(**MIXED), tmp_path / "prompt.safetensors"
    make, check = warm(model), checker(model, IDS, (10, 12))
    shorter = make()
    for each in shorter:
        each.trim(2)
    save_prompt_cache(path, shorter)
    old = path.read_bytes()

    def prepare():
        path.write_bytes(old)
        return make()

    def check_both(caches):
        assert list(tmp_path.iterdir()) == [path]
        assert length_of(caches) == 12
        if path.read_bytes() != old:
            check(load_prompt_cache(path))

    assert at_every_line(prepare, lambda c: save_prompt_cache(path, c), check_both, WHERE) > 100
    check(make())  # with the pages that all those copies shared
