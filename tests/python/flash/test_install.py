"""Unmodified code that imports flash-attn."""

import importlib.util
import inspect
import sys
import types
from unittest import mock

import pytest
import torch

import sinkwell as sw
from flash.plain import attend, ints, offsets, same_bits
from sinkwell import borrowed
from sinkwell import flash_attn as ours
from transformers import AutoModelForCausalLM, AutoTokenizer

# Read before any test has run.
INSTALLED_BY_IMPORT = "flash_attn" in sys.modules


@pytest.fixture
def installed():
    ours.install()
    yield
    for name in [name for name in sys.modules if name.startswith("flash_attn")]:
        del sys.modules[name]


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
    from flash_attn_interface import flash_attn_func

    def model(q):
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
    with mock.patch.object(borrowed, "attention", wraps=borrowed.attention) as attention:
        got = logits()
    assert attention.call_count == 2 * 4 * model.config.num_hidden_layers
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-3)
