"""Bad input is refused in the caller's words, before any write."""

import math

import pytest
import torch

import sinkwell as sw
from flash.plain import ints, offsets, same_bits, tables
from sinkwell.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def good_call(paged=False):
    """Two sequences that each append two tokens, with room for 32."""
    k_cache, v_cache = torch.randn(2, *((4, 16) if paged else (2, 32)), 2, 8)
    return {
        "q": torch.randn(2, 2, 4, 8),
        "k_cache": k_cache,
        "v_cache": v_cache,
        "k": torch.randn(2, 2, 2, 8),
        "v": torch.randn(2, 2, 2, 8),
        "cache_seqlens": ints([3, 20]),
        "page_table": ints([[0, 1], [2, 3]]) if paged else None,
        "out": torch.zeros(2, 2, 4, 8),
    }


def assert_refused(arguments, message):
    written = [x for n in ("k_cache", "v_cache", "out") if torch.is_tensor(x := arguments[n])]
    before = [tensor.clone() for tensor in written]
    with pytest.raises(sw.ArgumentError, match="^flash_attn_with_kvcache: .*" + message):
        flash_attn_with_kvcache(**arguments)
    assert all(map(same_bits, written, before))


RAGGED_Q = {"q": torch.ones(4, 4, 8), "out": None}
RAGGED_NEW = {"k": torch.ones(4, 2, 8), "v": torch.ones(4, 2, 8)}
ANY_CACHE = [
    ({"cache_seqlens": ints([3, 31])}, "cache_seqlens gives sequence 1 31 tokens and k adds 2"),
    ({"cache_seqlens": 33, "k": None, "v": None}, "33 tokens, but .* room for 32"),
    ({"cache_seqlens": torch.tensor([0, 2**63 - 1])}, "room for 32"),
    ({"cache_seqlens": ints([3, -3])}, r"cache_seqlens\[1\] is -3"),
    ({"cache_seqlens": ints([3])}, r"cache_seqlens .* shape \[2\]"),
    ({"cache_seqlens": torch.tensor([3.0, 4.0])}, "cache_seqlens is torch.float32"),
    ({"cache_seqlens": [3, 4]}, "cache_seqlens is a list"),
    ({"cache_seqlens": 2**70}, "cache_seqlens gives sequence 0"),
    ({"q_descale": math.nan}, r"q_descale \* k_descale is nan"),
    ({"softmax_scale": torch.ones(2)}, "softmax_scale .* must be a number"),
    ({"cache_seqlens": None}, "without cache_seqlens"),
    ({"cache_leftpad": ints([4, 0])}, r"cache_leftpad\[0\] is 4"),
    ({"cache_batch_idx": ints([0, 2])}, r"cache_batch_idx\[1\] is 2"),
    ({"cache_batch_idx": ints([0, -1])}, r"cache_batch_idx\[1\] is -1"),
    ({"cache_batch_idx": ints([1, 1])}, "both append to row 1"),
    ({"cache_batch_idx": ints([1, 1]), "cache_seqlens": ints([3, 0])}, "0 and 1 both append"),
    (RAGGED_Q | {"cu_seqlens_q": ints([0, 3, 2])}, "cu_seqlens_q falls from 3 to 2"),
    (RAGGED_Q | {"cu_seqlens_q": ints([0, 3, 5])}, "cu_seqlens_q ends at 5, but q has 4"),
    (RAGGED_Q | {"cu_seqlens_q": ints([])}, "cu_seqlens_q"),
    (RAGGED_Q, "q has shape"),
    (RAGGED_NEW | {"cu_seqlens_k_new": ints([0, 3, 2])}, "cu_seqlens_k_new falls"),
    (RAGGED_NEW | {"cu_seqlens_k_new": ints([0, 3, 5])}, "cu_seqlens_k_new ends at 5"),
    (RAGGED_NEW | {"cu_seqlens_k_new": ints([0, 4])}, r"cu_seqlens_k_new .* shape \[3\]"),
    ({"k": torch.ones(1, 2, 2, 8), "v": torch.ones(1, 2, 2, 8)}, "k has 1 sequences"),
    ({"v": None}, "only one of k and v"),
    ({"v": torch.ones(2, 1, 2, 8)}, "v has shape"),
    ({"k": torch.ones(2, 2, 2, 8).half()}, "k is torch.float16"),
    ({"v": torch.ones(2, 2, 2, 8).half()}, "v is torch.float16"),
    ({"q": torch.ones(2, 2, 4, 8).half()}, "k_cache is torch.float32, .* q is torch.float16"),
    ({"q": torch.ones(2, 2, 4, 8).double()}, "q is torch.float64"),
    ({"q": torch.ones(2, 2, 3, 8)}, "q has 3 heads"),
    ({"q": torch.ones(2, 2, 4, 9)}, "q has shape"),
    ({"q": None}, "q is a NoneType"),
    ({"qv": torch.ones(2, 2, 4, 9)}, "qv has shape"),
    ({"only_qv": True}, "only_qv needs qv"),
    ({"out": torch.ones(2, 2, 4, 8).half()}, "out is torch.float16"),
    ({"out": torch.ones(2, 1, 4, 8)}, "out has shape"),
    ({"out": torch.ones(1, 2, 4, 8).expand(2, -1, -1, -1)}, "out is an expanded view"),
    ({"out": torch.ones(2, 2, 4, 8, requires_grad=True)}, "out requires a gradient"),
    (tables(21, 4), "rotary_cos has 21 rows, but a token stands at position 21"),
    (tables(40, 4) | {"rotary_seqlens": torch.tensor([0, 2**63 - 1])}, "rotary_cos has 40 rows"),
    (tables(40, 5), "rotary_cos .* at most 4"),
    (tables(40, 4) | {"rotary_sin": None}, "only one of rotary_cos and rotary_sin"),
    (tables(40, 4) | {"k": None, "v": None}, "without k and v"),
    ({"k_descale": torch.ones(2, 4)}, "k_descale has shape"),
    ({"alibi_slopes": torch.ones(3)}, "alibi_slopes has shape"),
    ({"s_aux": torch.ones(3)}, "s_aux has shape"),
    ({"sinks": torch.ones(4), "s_aux": torch.ones(4)}, "sinks and s_aux"),
    ({"learnable_sink": torch.ones(3)}, "learnable_sink has shape"),
    ({"out": torch.ones(2, 4, 8)}, r"out has shape .* must have \[4, 4, 8\]"),
    ({"dynamic_causal": torch.ones(2)}, "dynamic_causal is not supported"),
    ({"softmax_sink": torch.ones(4)}, "softmax_sink is called sinks"),
    ({"softmax_scale": math.nan}, "softmax_scale"),
    ({"softmax_scale": "1"}, "softmax_scale is '1'"),
    ({"softcap": math.nan}, "softcap"),
    ({"window_size": 4}, "window_size is 4"),
    ({"window_size": (1.5, 0)}, "window_size is"),
    ({"window_size": torch.ones(3).int()}, "window_size is"),
    ({"attention_chunk": 1.5}, "attention_chunk is 1.5"),
    ({"score_mod": print}, "score_mod is not supported"),
    ({"casual": True}, "no argument casual"),
]


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize(("change", "message"), ANY_CACHE, ids=[case[1] for case in ANY_CACHE])
def test_bad_arguments(paged, change, message):
    assert_refused(good_call(paged) | change, message)


@pytest.mark.parametrize("name", ["page_table", "block_table"])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[0, 1], [-1, 3]], r"\[1, 0\] is -1"),
        ([[0, 1], [2, -1]], r"\[1, 1\] is -1"),
        ([[0, 1], [2, 4]], r"\[1, 1\] is 4 .* pages 0 to 3"),
        ([[0, 1], [2, 0]], " sends two new tokens to token 4 of page 0"),
        ([[0], [2]], " has room for 16"),
        ([[0, 1]], " has 1 rows"),
        ([0, 1], " is torch.int32 of shape"),
    ],
)
def test_bad_page_tables(name, table, message):
    assert_refused(good_call(paged=True) | {"page_table": None, name: ints(table)}, name + message)


def test_the_last_slot_of_the_table_is_usable():
    call = good_call(paged=True) | {"cache_seqlens": ints([0, 31])}
    assert_refused(call, "page_table has room for 32, in pages of 16")
    flash_attn_with_kvcache(**call | {name: call[name][:, :1] for name in ("q", "k", "v", "out")})
    assert torch.equal(call["k_cache"][3, 15], call["k"][1, 0])


def test_caches_of_different_dtypes():
    call = good_call()
    assert_refused(call | {"v_cache": call["v_cache"].half()}, "v_cache is torch.float16")


@pytest.mark.parametrize("name", ["k_cache", "v_cache"])
def test_an_expanded_cache_can_be_read_but_not_appended_to(name):
    call = good_call()
    call[name] = call[name][:1].expand(2, -1, -1, -1)
    assert_refused(call, name)
    reading = call | {"k": None, "v": None, "out": None}
    wanted = flash_attn_with_kvcache(**reading | {name: call[name].clone()})
    assert torch.equal(flash_attn_with_kvcache(**reading), wanted)


@pytest.mark.parametrize("flat", [False, True])
def test_out_inside_the_cache(flat):
    call = good_call()
    inside = call["k_cache"].flatten()[:128] if flat else call["k_cache"][:, :4]
    assert_refused(call | {"out": inside.view(2, 2, 4, 8)}, "out")


def test_another_device():
    with pytest.raises(sw.DeviceError, match="k is on meta"):
        flash_attn_func(torch.ones(1, 1, 1, 8), *torch.ones(2, 1, 1, 1, 8, device="meta"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cu_seqlens_k": ints([0, 4, 3])}, "cu_seqlens_k falls from 4 to 3"),
        (
            {"cu_seqlens_k": ints([0, 4, 3]), "seqused_k": ints([4, 0])},
            "cu_seqlens_k falls from 4 to 3 at index 2",
        ),
        ({"cu_seqlens_k": ints([0, 4, 7])}, "cu_seqlens_k ends at 7, but k has 6"),
        ({"cu_seqlens_k": ints([0, 6])}, r"cu_seqlens_k .* shape \[3\]"),
        ({"seqused_k": ints([3, 3])}, "seqused_k gives sequence 0 3 tokens, but cu_seqlens_k"),
        ({"seqused_q": ints([3, 3])}, r"seqused_q\[0\] is 3, .* the most is 2"),
        ({"v": torch.ones(6, 1, 8).half()}, "v is torch.float16, but must be .* like k"),
        ({"block_table": ints([[0], [0]])}, "k has shape .* with block_table"),
        ({"dropout_p": 0.1}, "dropout_p is 0.1"),
        ({"softmax_sink": None}, "softmax_sink is called sinks"),
        ({"cp_world_size": 2}, "cp_world_size is not supported"),
    ],
)
def test_bad_varlen_arguments(change, message):
    call = dict(zip("qkv", torch.ones(3, 6, 1, 8), strict=True))
    call |= {"cu_seqlens_q": offsets([2, 4]), "cu_seqlens_k": offsets([2, 4])}
    with pytest.raises(sw.ArgumentError, match="^flash_attn_varlen_func: " + message):
        flash_attn_varlen_func(**call | change)


def test_bad_dense_arguments():
    q, k = torch.ones(1, 2, 1, 8), torch.ones(2, 2, 1, 8)
    with pytest.raises(sw.ArgumentError, match="k has 2 rows, but q has 1"):
        flash_attn_func(q, k, k)
    with pytest.raises(sw.ArgumentError, match="dropout_p"):
        flash_attn_func(q, q, q, dropout_p=0.1)
