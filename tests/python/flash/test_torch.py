"""The functions under torch.compile, torch.export and autograd."""

import subprocess
import sys
from unittest import mock

import pytest
import torch
import torch._inductor.config
from torch.fx.experimental.proxy_tensor import make_fx

import sinkwell as sw
from flash.plain import ints, offsets, same_bits, tables
from sinkwell import _core
from sinkwell.flash_attn import (
    _operators,
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)
from sinkwell.flash_attn._call import Call


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


ROTARY = tables(16, 4)


def decode(q, k_cache, v_cache, k, v, lengths):
    return flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, cache_seqlens=lengths, return_softmax_lse=True, **ROTARY
    )


def decode_in_a_view(q, pool, k, v, lengths):
    """`pool` is [layers, 2, batch, heads, tokens, dim]."""
    return decode(q, pool[1, 0].transpose(1, 2), pool[1, 1].transpose(1, 2), k, v, lengths)


@pytest.mark.parametrize(
    ("backend", "views"),
    [("aot_eager", "outside"), ("aot_eager", "inside"), ("inductor", "inside")],
)
def test_a_compiled_append_lands_in_the_callers_cache(backend, views):
    pool, wanted_pool = torch.zeros(2, 2, 2, 2, 2, 16, 8)
    step = compiled(decode_in_a_view if views == "inside" else decode, backend, dynamic=True)
    for length in range(3):
        q, k, v = torch.randn(3, 2, 1, 2, 8)
        lengths = ints([length, length + 5])
        caches = [pool] if views == "inside" else pool[1].transpose(2, 3)
        got = step(q, *caches, k, v, lengths)
        wanted = decode_in_a_view(q, wanted_pool, k, v, lengths)
        assert all(map(same_bits, got, wanted))
        assert torch.equal(pool[1, 1, 1, :, length + 5], v[1, 0])
        assert same_bits(pool, wanted_pool)


def test_a_growing_integer_length_does_not_recompile_for_ever():
    caches, wanted_caches = torch.zeros(2, 2, 1, 16, 2, 8)
    step = compiled(decode)
    with torch._dynamo.config.patch(recompile_limit=2):
        for length in range(2, 8):
            q, k, v = torch.randn(3, 1, 1, 2, 8)
            got = step(q, caches[0], caches[1], k, v, length)
            assert same_bits(got[0], decode(q, *wanted_caches, k, v, length)[0])


def test_compiled_code_is_refused_alike():
    k_cache, v_cache = torch.zeros(1, 16, 2, 8), torch.zeros(1, 16, 2, 8)
    q, k, v = torch.randn(3, 1, 1, 2, 8)
    with pytest.raises(sw.ArgumentError, match="room for 16"):
        compiled(decode)(q, k_cache, v_cache, k, v, ints([16]))
    assert not k_cache.any()


def test_options_of_every_kind_compile_with_dynamic_shapes():
    def attend(q, k, v, edges, window, sinks):
        out = torch.empty_like(q)
        shared = {"s_aux": sinks, "softcap": 5, "k_descale": 0.5, "num_splits": 1}
        _, lse, _ = flash_attn_varlen_func(
            q, k, v, edges, edges, window_size=window, out=out, return_attn_probs=True, **shared
        )
        dense = flash_attn_func(
            *(x[None] for x in (q, k, v)),
            softmax_scale=q.shape[-1] ** -0.5,
            window_size=(q.shape[0] // 2, None),
            attention_chunk=q.shape[0] - 1,
            **shared,
        )
        return out, lse, dense

    fast = compiled(attend, dynamic=True)
    for tokens in (5, 9):
        q, k, v = (torch.randn(tokens, 2, 8) for _ in "qkv")
        inputs = q, k, v, offsets([2, tokens - 2]), torch.tensor([2, 1]), torch.randn(2)
        assert all(map(same_bits, fast(*inputs), attend(*inputs)))


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "sinkwell":
            self.seen = operator, args
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("appends", [False, True])
def test_schemas_and_fake_kernels_tell_the_truth(appends, ragged):
    q = torch.randn((6, 4, 8) if ragged else (2, 3, 4, 8))
    new = [torch.randn(2, 3, 2, dim) for dim in (8, 5)] if appends else []
    with Recorder() as recorder:
        flash_attn_with_kvcache(
            q,
            torch.randn(2, 9, 2, 8),
            torch.randn(2, 9, 2, 5),
            *new,
            cache_seqlens=4,
            cu_seqlens_q=offsets([1, 5]) if ragged else None,
            out=torch.zeros(6, 4, 5) if ragged else None,
            return_softmax_lse=True,
        )
    torch.library.opcheck(*recorder.seen, test_utils=("test_schema", "test_faketensor"))


def test_the_binding_reads_the_fields_in_their_order():
    assert Call._fields == _core.FLASH_FIELDS


@pytest.mark.parametrize(
    "options",
    [
        {"cache_seqlens": 4, "k_descale": 0.1, "v_descale": 3, "window_size": [2, None]},
        {"cache_seqlens": ints([4, 1]), "softcap": 5, "softmax_scale": 1, "attention_chunk": 3},
        {"cache_seqlens": 2, "rotary_seqlens": 7, "window_size": (2**63 - 1, 0), **ROTARY},
        {"cache_seqlens": 2, "sinks": torch.nn.Parameter(torch.ones(4), requires_grad=False)},
    ],
)
def test_a_call_gives_the_same_bits_through_the_dispatcher_as_round_it(options):
    q, (k, v), caches = (
        torch.randn(2, 3, 4, 8),
        torch.randn(2, 2, 3, 2, 8),
        torch.randn(2, 2, 9, 2, 8),
    )
    watched_caches = caches.clone()
    with mock.patch.object(_operators, "_dispatch", side_effect=AssertionError):
        direct = flash_attn_with_kvcache(q, *caches, k, v, return_lse=True, **options)
    with Recorder() as recorder:
        watched = flash_attn_with_kvcache(q, *watched_caches, k, v, return_lse=True, **options)
    assert recorder.seen[0] is torch.ops.sinkwell.flash_attn_append.default
    assert all(map(same_bits, (*direct, caches), (*watched, watched_caches)))


def attend_to_itself(q):
    return flash_attn_func(q, q, q, causal=True)


def test_the_profiler_sees_the_operator():
    with torch.autograd.profiler.profile() as profile:
        attend_to_itself(torch.ones(1, 5, 2, 8))
    assert "sinkwell::flash_attn" in {event.name for event in profile.function_events}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "trace",
    [
        *([lambda q: torch.jit.trace(attend_to_itself, q)] if hasattr(torch.jit, "trace") else []),
        lambda q: make_fx(attend_to_itself)(q),
        lambda q: make_fx(attend_to_itself, pre_dispatch=True)(q),
    ],
)
def test_a_trace_on_real_tensors_records_the_call_and_not_its_result(trace):
    traced, q = trace(torch.zeros(1, 5, 2, 8)), torch.randn(1, 5, 2, 8)
    assert same_bits(traced(q), attend_to_itself(q))


def test_a_pytorch_without_dlpacks_table_of_functions_is_read_alike():
    program = """if True:
        import torch
        torch.Tensor.__dlpack_c_exchange_api__ = None
        from sinkwell.flash_attn import flash_attn_with_kvcache
        values = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 1, 8)
        for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
            q, cache = torch.zeros(1, 1, 1, 8).bfloat16(), values.to(dtype)
            out = flash_attn_with_kvcache(q, cache, cache, cache_seqlens=torch.tensor([3]))
            print(out.unique().item())
    """
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"1.0"] * 3


def test_export():
    class Model(torch.nn.Module):
        def forward(self, q):
            return flash_attn_func(q, q, q, causal=True, window_size=(2, 0))

    program = torch.export.export(Model(), (torch.zeros(1, 5, 2, 8),))
    q = torch.randn(1, 5, 2, 8)
    assert same_bits(program.module()(q), Model()(q))


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("followed", ["q", "v", "sinks"])
def test_forward_works_with_gradients_on_and_backward_is_refused(wrap, followed):
    inputs = {name: torch.randn(1, 3, 2, 8) for name in "qkv"} | {"sinks": torch.randn(2)}
    wanted = flash_attn_func(**inputs)
    inputs[followed].requires_grad_()
    for part in (0, 1):
        result = wrap(flash_attn_func)(**inputs, return_softmax_lse=True)
        assert same_bits(result[0], wanted)
        with pytest.raises(sw.StateError, match="no backward pass"):
            result[part].sum().backward()


def test_backward_through_out_is_refused():
    q = torch.randn(1, 3, 2, 8, requires_grad=True)
    out = torch.empty(1, 3, 2, 8)
    flash_attn_func(q, q, q, out=out)
    with pytest.raises(sw.StateError, match="no backward pass"):
        out.sum().backward()


def test_autograd_notices_an_append_to_a_cache_that_it_saved():
    k_cache, v_cache = torch.zeros(1, 4, 1, 8), torch.zeros(1, 4, 1, 8)
    product = (torch.ones(8, requires_grad=True) * k_cache).sum()
    x = torch.ones(1, 1, 1, 8)
    flash_attn_with_kvcache(x, k_cache, v_cache, x, x, cache_seqlens=0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_inference_mode():
    with torch.inference_mode():
        k_cache, v_cache = torch.zeros(2, 1, 4, 1, 8)
        x = torch.ones(1, 1, 1, 8)
        assert torch.equal(flash_attn_with_kvcache(x, k_cache, v_cache, x, x, cache_seqlens=0), x)
        assert torch.equal(v_cache[:, :1], x)
