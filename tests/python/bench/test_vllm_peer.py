"""The calls that the benchmark makes to vLLM, against a stand-in for its kernels."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import vllm_stand_in
from bench_cases import DECODE, WORKLOADS, by_name, check, small
from sinkwell.bench import peers
from sinkwell.bench.runner import UnsupportedError
from sinkwell.bench.storage import Width
from sinkwell.bench.workloads import Workload

LATENT = Workload("latent", 4, 1, 576, queries=1, keys=(70, 17), values_in_keys=512)
CPU_BUILD = ("cpu_attention_with_kv_cache", "decode_attention_cpu")


@pytest.fixture
def install(monkeypatch):
    """Loads the peer over a build that registers these ops."""

    def load(registered=CPU_BUILD, ops=vllm_stand_in, tiles=True):
        package = SimpleNamespace(__spec__=ModuleSpec("vllm", None), __version__="0.36.0")
        monkeypatch.setitem(sys.modules, "vllm", package)
        monkeypatch.setitem(sys.modules, "vllm._cpu_ops", ops)
        monkeypatch.setattr(torch.ops, "_C", SimpleNamespace(**dict.fromkeys(registered)))
        monkeypatch.setattr(torch.cpu, "_init_amx", lambda: tiles)
        monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
        return peers.load("vllm", 1, None)

    return load


def held_by_every_type(given):
    """Rounds the keys and values to E5M2, so that only a wrong call can cause an error."""
    for name in ("key", "value", "past_key", "past_value"):
        rounded = torch.from_numpy(getattr(given, name)).to(torch.float8_e5m2)
        setattr(given, name, rounded.float().numpy())
    return given


@pytest.mark.parametrize("bits", [32, 16, 8])
@pytest.mark.parametrize("work", WORKLOADS[:-1], ids=by_name)
def test_every_setting_computes_the_workload(install, work, bits):
    given = held_by_every_type(small(work))
    settings = install().settings(given, Width(bits, bits))
    assert settings
    for setting in settings.values():
        check(setting(given), given, max(bits, 16))


@pytest.mark.parametrize(("bits", "count"), [(32, 1), (16, 5)])
def test_values_in_keys_go_to_its_latent_kernels(install, bits, count):
    given = small(LATENT)
    # NumPy aligns an array to less than a cache line, which one of the kernels cannot read.
    shifted = np.empty(given.query.size + 1, np.float32)[1:].reshape(given.query.shape)
    shifted[...] = given.query
    given.query = shifted
    settings = install().settings(given, Width(bits, bits))
    assert len(settings) == count
    for setting in settings.values():
        check(setting(given), given, bits)


def test_only_kernels_that_can_run_here_are_tried(install):
    def labels(work, **build):
        return " ".join(install(**build).settings(small(work), Width(16, 16)))

    assert "bf16, amx" in labels(DECODE)
    assert "amx" not in labels(DECODE, tiles=False)
    assert "AMX" not in labels(LATENT, registered=CPU_BUILD[:1])


def test_a_timed_call_appends_to_the_next_copy_and_does_not_plan(install):
    ops, given = Mock(wraps=vllm_stand_in), small(DECODE)
    runner = install(ops=ops).settings(given, Width(32, 32))["f32, vec, blocks of 32, split"](given)
    assert ops.cpu_attn_get_scheduler_metadata.call_args.kwargs["enable_kv_split"] is True
    ops.reset_mock()
    for _ in range(3):
        runner.call()
    names = [name for name, _, _ in ops.mock_calls]
    assert names == ["cpu_attn_reshape_and_cache", "cpu_attention_with_kv_cache"] * 3
    # Two copies of 150 tokens x 1,024 bytes make the 300,000 bytes.
    first, second, third = (call.kwargs["key_cache"] for call in ops.mock_calls[1::2])
    assert first.data_ptr() == third.data_ptr() != second.data_ptr()
    assert first.shape == (5, 2, 32, 64)


@pytest.mark.parametrize(
    ("work", "width", "reason"),
    [
        (DECODE, Width(4, 4), "f32, f16, bf16 or fp8"),
        (DECODE, Width(16, 8), "holds one type"),
        (LATENT, Width(8, 8), "unquantised"),
        (WORKLOADS[-1], Width(16, 16), "only 576 and 512"),
    ],
)
def test_it_says_what_it_has_no_kernel_for(install, work, width, reason):
    with pytest.raises(UnsupportedError, match=reason):
        install().settings(small(work), width)


def test_its_reports_to_its_maker_are_turned_off(install):
    install()
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"


def test_a_missing_vllm_a_cuda_build_and_another_release_are_told_apart(install):
    with pytest.raises(UnsupportedError, match=r"not installed \(it takes vLLM's CPU build"):
        peers.load("vllm", 1, None)
    with pytest.raises(UnsupportedError, match=r"0\.36\.0 has no CPU attention kernel.*for CUDA"):
        install(registered=["paged_attention_v1"])
    with pytest.raises(UnsupportedError, match=r"cannot be imported: .*vllm\._cpu_ops"):
        install(ops=None)
