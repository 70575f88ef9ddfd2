"""A tree of drafts through a whole model."""

import copy
import runpy
from pathlib import Path

import pytest
import torch

import sinkwell as sw
from models import assert_close, random_ids, small_model, window_mask
from sinkwell.transformers import SinkwellCache

PARENTS = [-1, 0, 0, 1, -1, 2, 2, 6, 4]
PATHS = [[0], [0, 1], [0, 2], [0, 1, 3], [4], [0, 2, 5], [0, 2, 6], [0, 2, 6, 7], [4, 8]]
NODES = random_ids(9)


@pytest.mark.parametrize("length", [0, 2, 130])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_each_node_has_stock_logits_for_its_path_and_only_one_path_stays(model_type, length):
    model, text = small_model(model_type), random_ids(length)
    cache = SinkwellCache(model, sink_tokens=3, window=5, streaming=False, rewind=0)

    def stock(*parts):
        ids = torch.cat([text, *parts], 1)
        return model(ids, attention_mask=window_mask(ids.shape[1], 3, 5)).logits[:, -1]

    if length:
        model(text, cache=cache)
    with cache.drafts(sw.Tree(PARENTS)) as drafts:
        logits = model(NODES, cache=cache).logits
        drafts.accept(torch.tensor([0, 2, 6]))
    for node, path in enumerate(PATHS):
        assert_close(logits[:, node], stock(NODES[:, path]))
    after = model(random_ids(1), cache=cache).logits[:, -1]
    assert_close(after, stock(NODES[:, [0, 2, 6]], random_ids(1)))


def test_generate_goes_on_from_an_accepted_path_with_streaming_positions():
    model, text = small_model(), random_ids(300)
    cache = SinkwellCache(model, window=16)
    model(text, cache=cache)
    for path in ([], [4, 8]):
        with cache.drafts(sw.Tree(PARENTS)) as drafts:
            model(NODES, position_ids=drafts.positions, cache=cache)
            drafts.accept(path)
    ids = torch.cat([text, NODES[:, [4, 8]], random_ids(1)], 1)
    call = {"input_ids": ids, "max_new_tokens": 10}
    expected = model.generate(**call, cache=SinkwellCache(model, window=16))
    found = model.generate(**call, cache=cache, prompt_lookup_num_tokens=3)
    assert torch.equal(found, expected)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("short", r"the open tree needs \[1, 9\]"),
        ("padded", "no padding"),
        ("as_chain", "position_ids"),
        ("forward forward", "one forward"),
        ("forward", "accept"),
        ("accept", "layer 0"),
        ("forward skip", "node 3"),
        ("forward count", "must list nodes"),
        ("forward accept reset", "tree of drafts is open"),
        ("forward accept crop", "open step"),
        ("nest", "tree of drafts is open"),
    ],
)
def test_a_mistake_inside_the_block_leaves_the_cache_as_it_was(steps, words):
    model, text = small_model(), random_ids(41)
    cache = SinkwellCache(model)
    model(text[:, :40], cache=cache)

    def run(ids=NODES, **call):
        return model(ids, cache=cache, **call)

    def verify():
        with cache.drafts(sw.Tree(PARENTS)) as drafts:
            actions = {
                "forward": run,
                "short": lambda: run(NODES[:, :8]),
                "padded": lambda: run(attention_mask=(torch.arange(49) < 48)[None]),
                "as_chain": lambda: run(position_ids=torch.arange(40, 49)[None]),
                "accept": lambda: drafts.accept([0]),
                "skip": lambda: drafts.accept([0, 3]),
                "count": lambda: drafts.accept(2),
                "reset": cache.reset,
                "crop": lambda: cache.crop(-1),
                "nest": cache.drafts(sw.Tree([-1])).__enter__,
            }
            for step in steps.split():
                actions[step]()

    with pytest.raises(sw.Error, match=words):
        verify()
    assert_close(run(text[:, 40:]).logits, model(text).logits[:, 40:])


def test_drafts_hold_nothing_after_their_block():
    model = small_model()
    cache = SinkwellCache(model)
    with cache.drafts(sw.Tree(PARENTS)) as drafts:
        model(NODES, cache=cache)
        drafts.accept([0])
    cache.reset()
    assert cache.bytes_in_use == 0
    with pytest.raises(sw.StateError, match="has ended"):
        drafts.accept([0, 1])


def test_a_tree_needs_one_row_and_a_forward_that_is_long_enough():
    model = small_model()
    cache = SinkwellCache(model, max_forward=8)
    with pytest.raises(sw.ArgumentError, match=r"sinkwell\.Tree"):
        cache.drafts(PARENTS)
    with pytest.raises(sw.ArgumentError, match="max_forward"), cache.drafts(sw.Tree(PARENTS)):
        pass
    model(random_ids(5, rows=2), cache=cache)
    with pytest.raises(sw.ArgumentError, match="2 rows"), cache.drafts(sw.Tree([-1])):
        pass


def test_the_example_writes_plain_greedy_text_in_fewer_forwards():
    example = runpy.run_path(Path(__file__).parents[3] / "examples/tree.py")
    model, prompt = small_model(), random_ids(200)
    draft = copy.deepcopy(model)
    for weight in draft.parameters():
        weight += 0.01 * torch.randn_like(weight)
    written, forwards = example["speculate"](model, draft, prompt[0].tolist(), 40)
    cache = SinkwellCache(model, window=example["WINDOW"])
    expected = model.generate(prompt, cache=cache, max_new_tokens=40)
    assert written == expected[0, 200:].tolist()
    # More than 10, since some trees miss.
    assert 10 < forwards < 30
