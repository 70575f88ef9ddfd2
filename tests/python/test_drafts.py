import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sinkwell as sw
from driver import random_qkv
from reference import attend_row

LAYER = sw.Layer(2, 24, window=9, sink_tokens=3, storage="f32", rope=sw.Rope(), streaming=True)


def attend(step, q, k, v):
    return sw.attention(step=step, layer=0, query=q, key=k, value=v)


def path_to(parents, node):
    return [] if node < 0 else [*path_to(parents, parents[node]), node]


@st.composite
def drafts(draw):
    parents = [draw(st.integers(-1, node - 1)) for node in range(draw(st.integers(1, 12)))]
    return parents, draw(st.integers(-1, len(parents) - 1))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(drafts(), min_size=1, max_size=12))
def test_each_node_matches_float64_along_its_path(rounds):
    cache = sw.Cache([LAYER])
    sequence = cache.new_sequence()
    history = random_qkv(0)
    for seed, (parents, last) in enumerate(rounds):
        nodes = random_qkv(len(parents), seed=seed)

        def text(node, history=history, nodes=nodes, parents=parents):
            path = path_to(parents, node)
            return [np.concatenate([h, n[path]]) for h, n in zip(history, nodes, strict=True)]

        with cache.step({sequence: sw.Tree(parents)}) as step:
            out = attend(step, *nodes)
            for node, position in enumerate(step.positions):
                assert position == len(text(node)[0]) - 1
                expected, _ = attend_row(LAYER, *text(node), position)
                np.testing.assert_allclose(out[node], expected, atol=1e-5)
            step.accept(sequence, path_to(parents, last))
        history = text(last)
        assert sequence.length == len(history[0])


@pytest.mark.parametrize(
    ("kept", "length"),
    [
        (0, 0),
        ([], 0),
        (2, 2),
        (np.int64(1), 1),
        (torch.tensor(2), 2),
        (torch.tensor([0]), 1),
        (np.array([0, 2]), 2),
        (range(2), 2),
    ],
)
def test_accept_takes_a_count_or_a_path_of_any_kind(kept, length):
    cache = sw.Cache([LAYER])
    sequence = cache.new_sequence()
    with cache.step({sequence: sw.Tree(torch.tensor([-1, 0, 0]))}) as step:
        attend(step, *random_qkv(3))
        step.accept(sequence, kept)
    assert sequence.length == length


@pytest.mark.parametrize("kept", [None, 1.0, True, "01", [0.0], {0, 1}, [[0]], [0, 1, 2], 4])
def test_accept_refuses_anything_else_and_the_step_is_undone(kept):
    cache = sw.Cache([LAYER])
    sequence = cache.new_sequence()
    with cache.step({sequence: sw.Tree([-1, 0, 0])}) as step:
        with pytest.raises(sw.ArgumentError, match="accept"):
            step.accept(sequence, kept)
        step.abort()
    assert (sequence.length, cache.bytes_in_use) == (0, 0)


def test_leaving_a_step_without_telling_its_tree_aborts_it():
    cache = sw.Cache([LAYER])
    chain, tree = cache.new_sequence(), cache.new_sequence()
    with (
        pytest.raises(sw.StateError, match="sequence 1 brings a tree"),
        cache.step({chain: 2, tree: sw.Tree([-1])}) as step,
    ):
        attend(step, *random_qkv(3))
    assert (chain.length, tree.length, cache.bytes_in_use) == (0, 0, 0)


@pytest.mark.parametrize("parents", [None, 3, [-1, 0.5], [[-1]], [1, -1], [-1] * 1025, {0: -1}])
def test_a_malformed_tree_is_refused(parents):
    with pytest.raises(sw.ArgumentError, match="Tree"):
        sw.Tree(parents)


def test_a_list_of_parents_is_not_mistaken_for_a_tree():
    cache = sw.Cache([LAYER])
    with pytest.raises(sw.ArgumentError, match="an integer or a Tree"):
        cache.step({cache.new_sequence(): [-1, 0]})


def test_a_tree_shows_its_shape_and_can_be_copied():
    tree = copy.deepcopy(sw.Tree([-1, 0, 0, 1]))
    assert (len(tree), tree.parents, tree.depths) == (4, (-1, 0, 0, 1), (0, 1, 1, 2))
    assert repr(tree) == "Tree([-1, 0, 0, 1])"
