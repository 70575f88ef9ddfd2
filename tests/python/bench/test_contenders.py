"""Every contender computes the workload, as the float64 reference defines it."""

import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import sinkwell as sw
from bench_cases import DECODE, F32, TREE, WORKLOADS, by_name, check, small
from sinkwell.bench import hosts, inputs, own_cache, peers, session
from sinkwell.bench.inputs import Inputs
from sinkwell.bench.runner import UnsupportedError
from sinkwell.bench.storage import NAMES, Storage, Width
from sinkwell.bench.workloads import HOST_CALLS

GGML = Path(sys.prefix) / "llama.cpp/build"  # `make test-python` builds it
# vLLM has tests of its own, since it is not installed with these.
INSTALLED = [name for name in peers.PEERS if name != "vllm"]


@cache
def peer(name):
    return peers.load(name, 1, GGML)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("work", [*WORKLOADS, TREE], ids=by_name)
def test_the_cache_with_a_copied_history_attends_over_that_history(work, name):
    storage = Storage.of(name)
    check(own_cache.from_python(small(work), storage), small(work), storage.width.key)


@pytest.mark.parametrize("name", NAMES)
def test_a_copied_history_gives_the_bits_of_one_that_was_attended(name):
    given, storage = small(DECODE), Storage.of(name)
    runner = own_cache.from_python(given, storage)
    runner.call()
    real = sw.Cache([DECODE.layer(storage)])
    key = np.concatenate([given.past_key[:149], given.key])
    value = np.concatenate([given.past_value[:149], given.value])
    with real.step({real.new_sequence(): 150}) as step:
        query = given.query.repeat(150, 0)
        out = sw.attention(step=step, layer=0, query=query, key=key, value=value)
    assert np.array_equal(runner.output(), out[-1:])


@pytest.mark.parametrize("window", [None, 100])
def test_a_history_longer_than_its_period_repeats(monkeypatch, window):
    monkeypatch.setattr(inputs, "LONGEST_PERIOD", 128)
    given = small(replace(DECODE, keys=(700,), window=window))
    assert len(given.past_key) == 128
    check(own_cache.from_python(given, F32), given, 32)
    check(peer("torch").settings(given, F32.width)["f32, enable_gqa"](given), given, 32)


def test_the_loop_in_cpp_does_the_same_step():
    given = small(WORKLOADS[3])
    runner = own_cache.from_cpp(given, F32)
    assert runner.attentions == 2 * own_cache.NATIVE_STEPS
    check(runner, given, 32)


def test_cold_copies_share_no_pages():
    given = Inputs(DECODE, 150, cold_bytes=10**6)
    held, batches = own_cache.filled_cache(given, F32)
    assert len(batches) == 7  # of 150 tokens x 1,024 bytes
    assert held.bytes_in_use >= 10**6


@pytest.mark.parametrize("storage", [F32, Storage.of("bf16")], ids=str)
@pytest.mark.parametrize("work", [WORKLOADS[i] for i in (0, 2, 5)], ids=by_name)
def test_other_hosts_calls_compute_the_workload(work, storage):
    plain, with_sinks = small(work), small(replace(work, sinks=True))
    check(hosts.through_flash_attn(plain, storage), plain, storage.width.key)
    check(hosts.through_flash_attn(with_sinks, storage), with_sinks, storage.width.key)
    check(hosts.through_flash_attn(plain, storage, small_pages=True), plain, storage.width.key)
    check(hosts.through_paged(plain, storage), plain, storage.width.key)


def refuses_huge_pages(tensor):
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
        start, end = (int(address, 16) for address in mapping.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "nh" in mapping.split("VmFlags:")[1].split()
    raise AssertionError("the tensor is in no mapping")


@pytest.mark.parametrize("name", HOST_CALLS["flash_attn"])
def test_only_the_row_for_small_pages_keeps_its_cache_out_of_huge_ones(monkeypatch, name):
    seen = []
    monkeypatch.setattr(
        hosts.flash_attn, "flash_attn_with_kvcache", lambda q, k, v, *_, **__: seen.extend([k, v])
    )
    session._interface(name)(small(DECODE), F32).call()
    assert [*map(refuses_huge_pages, seen)] == [name == "flash_attn+small_pages"] * 2


@pytest.mark.parametrize("work", WORKLOADS, ids=by_name)
@pytest.mark.parametrize(
    ("name", "width"),
    [
        *((name, Width(bits, bits)) for name in INSTALLED for bits in (32, 16)),
        *((name, Width(bits, bits)) for name in INSTALLED[1:] for bits in (8, 4)),
        ("openvino", Width(8, 4)),
    ],
    ids=str,
)
def test_every_setting_of_a_peer_computes_the_workload(name, width, work):
    given = small(work)
    settings = peer(name).settings(given, width)
    assert settings
    for setting in settings.values():
        check(setting(given), given, min(width))


def test_ggml_takes_keys_and_values_of_different_widths():
    given = small(DECODE)
    check(peer("ggml").settings(given, Width(8, 4))["q8_0,q4_0"](given), given, 4)


def test_what_would_make_ggml_end_the_process_is_declined():
    given = small(replace(DECODE, head_dim=48))
    with pytest.raises(UnsupportedError, match="48 is not whole blocks of q8_0"):
        peer("ggml").settings(given, Width(8, 8))["q8_0"](given)
