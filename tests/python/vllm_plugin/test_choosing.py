"""How the back end is selected, which layout it takes, and what it declines."""

import sys
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest

import sinkwell as sw
from driver import python
from sinkwell._vllm import register
from vllm_replay import back_end


def change(config, name, value):
    owner, _, field = name.rpartition(".")
    setattr(attrgetter(owner)(config) if owner else config, field, value)


@pytest.mark.parametrize("environment", [{}, {"SINKWELL_VLLM": "0"}])
def test_unless_it_is_selected_the_plug_in_imports_neither_pytorch_nor_vllm(environment):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (target,) = project["entry-points"]["vllm.general_plugins"].values()
    code = f"""
        import pkgutil, sys
        pkgutil.resolve_name({target!r})()
        print({{"torch", "vllm"}} & sys.modules.keys())
    """
    assert python(code, **environment) == "set()"


def test_a_value_that_is_neither_yes_nor_no_is_refused(monkeypatch):
    monkeypatch.setenv("SINKWELL_VLLM", "true")
    with pytest.raises(sw.ArgumentError, match="'true', but must be 1 to use sinkwell, or 0"):
        register()


def test_without_vllm_the_extra_is_named(monkeypatch):
    monkeypatch.setenv("SINKWELL_VLLM", "1")
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'sinkwell\[vllm\]'"):
        register()


@pytest.mark.parametrize(
    ("changes", "chosen"),
    [
        ({}, "PackedBackend"),
        ({"cache_config.block_size": 16}, "PackedBackend"),
        ({"cache_config.user_specified_block_size": True}, "PackedBackend"),
        (
            {"cache_config.user_specified_block_size": True, "cache_config.block_size": 32},
            "PlainBackend",
        ),
        ({"cache_config.cache_dtype": "fp8_e5m2"}, "PlainBackend"),
        ({"kv_transfer_config": object()}, "PlainBackend"),
    ],
)
def test_the_packed_layout_is_taken_wherever_it_can_be(host, changes, chosen):
    for name, value in changes.items():
        change(host.config, name, value)
    assert host.backends.Chosen is getattr(host.backends, chosen)


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("model_config.use_mla", True, "latent attention"),
        ("model_config.is_mm_prefix_lm", True, "images whose tokens see each other"),
        ("model_config.rswa_window", 128, "R-SWA"),
        ("model_config.is_diffusion", True, "diffusion models"),
        ("parallel_config.decode_context_parallel_size", 2, "context parallelism"),
        ("parallel_config.prefill_context_parallel_size", 2, "context parallelism"),
    ],
)
def test_a_setup_that_it_lacks_is_declined_by_name(host, name, value, named):
    change(host.config, name, value)
    with pytest.raises(sw.ArgumentError, match=f"does not support .*{named}.* Unset SINKWELL_VLLM"):
        host.backends.Chosen  # noqa: B018


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"kv_cache_dtype": "nvfp4"}, "--kv-cache-dtype nvfp4"),
        ({"dual_chunk_attention_config": {}}, "dual_chunk_attention_config"),
    ],
)
def test_a_layer_with_an_option_that_it_lacks_is_declined_by_name(host, options, named):
    with pytest.raises(sw.ArgumentError, match=named):
        host.layers.PackedAttention(1, 16, 1.0, **options)


def test_another_platform_is_declined_by_name():
    with back_end("rocm") as host, pytest.raises(sw.ArgumentError, match="vLLM on rocm"):
        host.layers.PlainAttention(1, 16, 1.0)


def test_a_build_without_cuda_says_so_at_the_start():
    with back_end("cuda") as host, pytest.raises(sw.Error, match="SINKWELL_CUDA=ON"):
        host.layers.PlainAttention(1, 64, 1.0)
