"""Unmodified code that imports flash-attn."""

import importlib.util
import inspect
import math
import sys
import types
from unittest import mock

import pytest
import torch

import sinkwell as sw
from flash.plain import attend, ints, offsets, same_bits
from sinkwell import flash_attn as ours
from sinkwell.flash_attn import _functions
from transformers import AutoModelForCausalLM, AutoTokenizer

# Read before any test has run.
INSTALLED_BY_IMPORT = "flash_attn" in sys.modules


@pytest.fixture
def installed(uninstall):
    ours.install()


def test_nothing_is_installed_unless_asked(installed):
    assert importlib.util.find_spec("flash_attn").origin == "sinkwell"
    assert not INSTALLED_BY_IMPORT


def test_a_real_flash_attn_that_is_in_use_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "flash_attn_interface", types.ModuleType("real"))
    with pytest.raises(sw.StateError, match="flash_attn_interface is already imported"):
        ours.install()
    assert "flash_attn" not in sys.modules


def test_each_version_has_its_own_order_and_results(installed):
    ours.install()
    import flash_attn
    import flash_attn_interface
    from flash_attn.flash_attn_interface import flash_attn_varlen_func

    q, k, v = torch.randn(3, 1, 6, 2, 8)
    wanted, wanted_lse = ours.flash_attn_func(
        q, k, v, softmax_scale=0.3, causal=True, return_softmax_lse=True
    )
    out, lse, _ = flash_attn.flash_attn_func(q, k, v, 0.0, 0.3, True, return_attn_probs=True)
    assert same_bits(out, wanted)
    assert same_bits(lse, wanted_lse)
    out, lse = flash_attn_interface.flash_attn_func(q, k, v, 0.3, True, return_attn_probs=True)
    assert same_bits(out, wanted)
    assert same_bits(lse, wanted_lse)

    packed = q[0], k[0], v[0], ints([0, 6]), ints([0, 6]), 6, 6
    assert same_bits(flash_attn_varlen_func(*packed, 0.0, 0.3, True), wanted[0])
    out = flash_attn_interface.flash_attn_varlen_func(*packed, None, None, 0.3, True)
    assert same_bits(out, wanted[0])
    out = flash_attn.flash_attn_with_kvcache(q, k, v, *[None] * 4, 6, *[None] * 3, 0.3, True)
    assert same_bits(out, wanted)
    out = flash_attn_interface.flash_attn_with_kvcache(
        q, k, v, *[None] * 5, 6, *[None] * 10, 0.3, True
    )
    assert same_bits(out, wanted)
    assert "s_aux" in inspect.signature(flash_attn_interface.flash_attn_varlen_func).parameters


def test_packed_functions(installed):
    import flash_attn

    qkv, edges = torch.randn(1, 6, 3, 2, 8), ints([0, 6])
    q, kv = qkv[:, :, 0], qkv[:, :, 1:]
    wanted = attend(*qkv[0].unbind(1), softmax_scale=0.3, causal=True)[0].float()
    for out in (
        flash_attn.flash_attn_qkvpacked_func(qkv, 0.0, 0.3, True)[0],
        flash_attn.flash_attn_kvpacked_func(q, kv, 0.0, 0.3, True)[0],
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv[0], edges, 6, 0.0, 0.3, True),
        flash_attn.flash_attn_varlen_kvpacked_func(q[0], kv[0], edges, edges, 6, 6, 0, 0.3, True),
    ):
        torch.testing.assert_close(out, wanted)


def test_only_fa3_follows_the_lse_of_a_cache_with_two_more_results(installed):
    import flash_attn
    import flash_attn_interface

    q, k, v = torch.randn(3, 1, 6, 2, 8)
    wanted = flash_attn.flash_attn_with_kvcache(q, k, v, return_softmax_lse=True)
    out, lse, first, second = flash_attn_interface.flash_attn_with_kvcache(
        q, k, v, return_softmax_lse=True
    )
    assert all(same_bits(*pair) for pair in zip((out, lse), wanted, strict=True))
    assert first.numel() == second.numel() == 0


def test_fa3_packs_on_an_axis_or_among_the_heads(installed):
    from flash_attn_interface import flash_attn_qkvpacked_func

    qkv = torch.randn(1, 6, 3, 2, 8)
    out, lse = flash_attn_qkvpacked_func(qkv, 0.3, True, return_attn_probs=True)
    wanted = attend(*qkv[0].unbind(1), softmax_scale=0.3, causal=True)
    torch.testing.assert_close((out[0], lse[0].T), tuple(x.float() for x in wanted))
    flat = qkv.flatten(2, 3)
    wanted = attend(flat[0, :, :4], flat[0, :, 4:5], flat[0, :, 5:])[0]
    torch.testing.assert_close(flash_attn_qkvpacked_func(flat, num_heads_q=4)[0], wanted.float())
    with pytest.raises(sw.ArgumentError, match="num_heads_q is 3"):
        flash_attn_qkvpacked_func(flat, num_heads_q=3)
    with pytest.raises(sw.ArgumentError, match=r"qkv has shape \[1, 6, 6, 8\]"):
        flash_attn_qkvpacked_func(flat)


def test_fa3_combines_parts_and_leaves_out_those_that_saw_nothing(installed):
    from flash_attn_interface import flash_attn_combine

    parts = torch.tensor([[4, math.nan], [8, math.nan], [math.nan, 1]]).reshape(3, 1, 2, 1, 1)
    sums = torch.tensor([[3, 0], [1, 0], [math.inf, 0]]).log().reshape(3, 1, 2, 1)
    out, lse = flash_attn_combine(parts, sums, out_dtype=torch.float16)
    assert same_bits(out.flatten(), torch.tensor([5, 0]).half())
    assert lse.flatten().tolist() == pytest.approx([math.log(4), -math.inf])
    with pytest.raises(sw.ArgumentError, match="lse_partial has shape"):
        flash_attn_combine(parts, sums.mT)


def test_fa4_has_its_own_order_and_always_returns_a_pair(installed):
    from flash_attn.cute import flash_attn_func
    from flash_attn.cute.interface import flash_attn_varlen_func

    (q, k, v), sinks, edges = torch.randn(3, 6, 2, 8), torch.randn(2), ints([0, 6])
    rule = {"softmax_scale": 0.3, "window_size": (2, 0), "sinks": sinks, "softcap": 2.0}
    wanted, wanted_lse = (x.float() for x in attend(q, k, v, **rule))
    options = 0.3, True, (2, None), sinks, 2.0
    out, lse = flash_attn_func(q[None], k[None], v[None], None, None, *options)
    torch.testing.assert_close(out[0], wanted)
    assert lse is None
    out, lse = flash_attn_varlen_func(
        q, k, v, None, edges, edges, 6, 6, *[None] * 5, *options, return_lse=True
    )
    torch.testing.assert_close((out, lse), (wanted, wanted_lse.T))


def test_with_latent_attention_the_lse_of_fa4_has_its_heads_last(installed):
    from flash_attn.cute import flash_attn_func

    (q, k), (qv, v) = torch.randn(2, 1, 3, 2, 8), torch.randn(2, 1, 3, 2, 512)
    for arguments, wanted in (
        ((q, k, v, qv), attend(q[0], k[0], v[0], qv=qv[0])),
        ((None, None, v, qv), attend(qv[0], v[0], v[0])),
        ((qv, v, v), attend(qv[0], v[0], v[0])),
    ):
        out, lse = flash_attn_func(*arguments, return_lse=True)
        torch.testing.assert_close((out[0], lse[0]), tuple(x.float() for x in wanted))


def test_a_negative_side_of_a_window_is_a_distance_in_fa4(installed):
    from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

    v = torch.arange(3.0).reshape(1, 3, 1, 1)
    for window in ((None, None), (-1, -1), (-1, 0)):
        assert flash_attn_func(v * 0, v, v, window_size=window)[0].flatten().tolist() == [1] * 3
    out, _ = flash_attn_func(v * 0, v, v, window_size=(1, -1), causal=True)
    assert out.flatten().tolist() == [0, 0.5, 1.5]
    for window, means in {
        (None, -1): [0, 0, 0.5],
        (1, -1): [0, 0, 1],
        (-1, None): [1.5, 2, 0],
        (-1, 1): [1, 2, 0],
        (-9, None): [0, 0, 0],
    }.items():
        assert flash_attn_func(v * 0, v, v, window_size=window)[0].flatten().tolist() == means
        both, edges = torch.cat([v[0], v[0]]), offsets([3, 3])
        out, _ = flash_attn_varlen_func(
            both * 0, both, both, None, edges, edges, window_size=window
        )
        assert out.flatten().tolist() == means * 2
        pages, table = v.view(3, 1, 1, 1), ints([[0, 1, 2]])
        out, _ = flash_attn_varlen_func(v * 0, pages, pages, page_table=table, window_size=window)
        assert out.flatten().tolist() == means
    sink = {"learnable_sink": torch.zeros(1), "return_lse": True}
    _, lse = flash_attn_func(v * 0, v, v, window_size=(-1, None), **sink)
    assert lse.exp().flatten().tolist() == pytest.approx([3, 2, 1])


def test_padding_helpers(installed):
    from flash_attn.bert_padding import index_first_axis, pad_input, unpad_input

    x, mask = torch.arange(1.0, 7).reshape(2, 3, 1), torch.tensor([[0, 1, 1], [1, 0, 0]])
    packed, indices, edges, longest, used = unpad_input(x, mask)
    assert packed.flatten().tolist() == [2, 3, 4]
    assert same_bits(edges, offsets([2, 1]))
    assert (longest, used.tolist()) == (2, [2, 1])
    assert torch.equal(index_first_axis(x.flatten(0, 1), indices), packed)
    assert torch.equal(pad_input(packed, indices, 2, 3), x * mask[..., None])
    _, _, edges, _, used = unpad_input(x, mask, torch.tensor([[0, 0, 0], [0, 1, 0]]))
    assert (edges.tolist(), used.tolist()) == ([0, 2, 4], [2, 1])


def test_installed_functions_compile(installed):
    from flash_attn import cute
    from flash_attn_interface import flash_attn_func, flash_attn_with_kvcache

    def model(q):
        q = cute.flash_attn_func(q, q, q, window_size=(2, None))[0]
        q = flash_attn_with_kvcache(q, q, q, return_softmax_lse=True)[0]
        return flash_attn_func(q, q, q, 0.3, True)

    q = torch.randn(1, 6, 2, 8)
    assert same_bits(torch.compile(model, fullgraph=True, backend="eager")(q), model(q))


def test_the_flash_attention_path_of_transformers_on_a_real_model(installed):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    batches = [
        tokenizer(texts, return_tensors="pt", padding=True)
        for texts in (["The capital of France is"], ["Once upon a time, there", "Hello"])
    ]

    def logits():
        options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
        return [torch.stack(model.generate(**batch, **options).logits) for batch in batches]

    wanted = logits()
    model.config._attn_implementation = "flash_attention_3"
    with mock.patch.object(_functions, "run", wraps=_functions.run) as attention:
        got = logits()
    assert attention.call_count == 2 * 4 * model.config.num_hidden_layers
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-3)
