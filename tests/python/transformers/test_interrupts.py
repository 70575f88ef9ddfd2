"""After Ctrl-C at any line, the model is as it was, and the cache goes on from whole chunks."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sinkwell as sw
from interrupts import at_every_line
from models import LONG_ROPE, assert_close, family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes
from sinkwell.transformers._text import history

IDS = random_ids(24)
OPTIONS = {"window": 6, "rewind": 4, "max_forward": 4}


@pytest.fixture(autouse=True)
def _short_history(monkeypatch):
    monkeypatch.setattr(history, "BLOCK", 4)


class Scene:
    """A model, and a cache that has read 12 columns."""

    def __init__(self, model=None, ids=IDS, mask=None):
        self.model, self.ids = model or small_model(num_hidden_layers=1), ids
        self.mask = torch.ones_like(ids) if mask is None else mask
        self.stock = self.model(ids[:, :3]).logits
        self.expected = self.read(SinkwellCache(self.model, **OPTIONS), 24)
        self.cache = SinkwellCache(self.model, **OPTIONS)
        self.read(self.cache, 12)

    def warm(self):
        return copy.copy(self.cache)

    def read(self, cache, end):
        ids = self.ids[:, cache.get_seq_length() : end]
        return self.model(ids, attention_mask=self.mask[:, :end], cache=cache).logits

    def assert_model_unharmed(self):
        assert self.model.config._attn_implementation == "eager"
        assert torch.equal(self.model(self.ids[:, :3]).logits, self.stock)

    def assert_goes_on(self, cache, lengths):
        length = cache.get_seq_length()
        assert length in lengths
        assert cache.align(self.ids, self.mask) == length
        assert_close(self.read(cache, length + 1), self.expected[:, length : length + 1])


def test_a_forward(tmp_path):
    scene = Scene()

    def check(cache):
        assert torch.is_grad_enabled()
        scene.assert_model_unharmed()
        cache.save(tmp_path / "cache")
        loaded = scene.warm()
        loaded.load(tmp_path / "cache")
        scene.assert_goes_on(loaded, [cache.get_seq_length()])
        scene.assert_goes_on(cache, (12, 16, 20))

    where = ("/sinkwell/", "modeling_llama", "grad_mode", "contextlib")
    with torch.enable_grad():
        assert at_every_line(scene.warm, lambda cache: scene.read(cache, 20), check, where) > 500
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(scene.assert_model_unharmed).result(timeout=60)


def test_a_forward_of_rows_that_take_separate_steps_and_have_a_recurrent_state():
    ids = random_ids(24, rows=2)
    mask = torch.ones_like(ids)
    mask[0, 13] = 0
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    scene = Scene(family_model("qwen3_next", **layers), ids, mask)
    where = ("/_text/batch.py", "/_text/rows.py", "/_text/pool.py", "/_interrupts.py")
    act, check = lambda c: scene.read(c, 16), lambda c: scene.assert_goes_on(c, (12, 16))
    assert at_every_line(scene.warm, act, check, where) > 50


@pytest.mark.parametrize(
    ("mode", "where"),
    [
        ({"prompt_lookup_num_tokens": 2}, ("/sinkwell/",)),
        (
            {"num_beams": 2},
            ("/align.py", "/batch.py", "/_cache.py", "/notices.py", "/_patching"),
        ),
    ],
)
def test_generate_on_an_edited_text(mode, where):
    scene = Scene()
    text = torch.cat([IDS[:, :10], IDS[:, 3:6]], 1)
    call = {"input_ids": text, "return_dict_in_generate": True, "output_logits": True}
    expected = scene.model.generate(**call, max_new_tokens=1, cache=scene.warm()).logits

    def check(cache):
        scene.assert_model_unharmed()
        assert_close(scene.model.generate(**call, max_new_tokens=1, cache=cache).logits, expected)

    def act(cache):
        scene.model.generate(text, max_new_tokens=2, cache=cache, **mode)

    assert at_every_line(scene.warm, act, check, where) > 50


def test_a_save_and_a_load(tmp_path):
    scene, path, longer = Scene(), tmp_path / "cache", tmp_path / "longer"
    cache = scene.warm()
    scene.read(cache, 16)
    cache.save(longer)

    def prepare():
        path.write_bytes(longer.read_bytes())
        return scene.warm()

    def act(cache):
        cache.save(path)
        cache.load(longer)

    def check(cache):
        scene.assert_goes_on(cache, (12, 16))
        cache.load(path)
        scene.assert_goes_on(cache, (12, 16))
        assert len(list(tmp_path.iterdir())) == 2

    assert at_every_line(prepare, act, check) > 100


def test_a_prefix_insert_and_a_lookup():
    scene = Scene()
    prefixes = SinkwellPrefixes(scene.cache)

    def prepare():
        prefixes.clear()
        return scene.warm()

    def act(cache):
        prefixes.insert(cache, IDS)
        prefixes.lookup(IDS)

    def check(cache):
        scene.assert_goes_on(prefixes.lookup(IDS), (0, 12))
        scene.assert_goes_on(cache, (12,))

    assert at_every_line(prepare, act, check) > 100


def test_a_tree_of_drafts():
    scene = Scene()

    def act(cache):
        with cache.drafts(sw.Tree([-1, 0, 0])) as drafts:
            scene.model(IDS[:, [12, 0, 13]], cache=cache)
            drafts.accept([0, 2])

    where = ("/_text/batch.py", "/_text/drafts.py", "/_text/pool.py", "/_interrupts.py")
    assert at_every_line(scene.warm, act, lambda c: scene.assert_goes_on(c, (12, 14)), where) > 50


def test_the_making_of_a_first_cache_and_the_end_of_the_last():
    model = small_model(num_hidden_layers=1, **LONG_ROPE)
    expected = model(IDS[:, :5]).logits

    def check(_):
        assert torch.equal(model(IDS[:, :5]).logits, expected)
        assert_close(model(IDS[:, :5], cache=SinkwellCache(model)).logits, expected)

    where = ("/_takeover.py", "/_rotary.py", "/_model/rope.py", "/_calls/binding.py")
    assert at_every_line(list, lambda _: SinkwellCache(model) is None, check, where) > 50
    gc.collect()
    assert "forward" not in vars(model.model)
    assert not model.model.rotary_emb._forward_hooks
