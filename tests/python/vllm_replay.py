"""Calls the back end as vLLM does, where there is no vLLM."""

import sys
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

from vllm_calls import read_recording


def scales(key=1.0, value=1.0, device="cpu"):
    """vLLM's layer has each as a number, and as a tensor on its device."""
    on_device = torch.tensor([key, value], device=device)
    return SimpleNamespace(
        _k_scale_float=key, _v_scale_float=value, _k_scale=on_device[0], _v_scale=on_device[1]
    )


UNSCALED = scales()
MODULES = (
    *("config", "logger", "platforms", "v1.kv_cache_interface"),
    *("v1.attention.backend", "v1.attention.backends.registry"),
)


class Base:
    def __init__(self, *arguments):
        pass


def usual_config():
    return SimpleNamespace(
        model_config=SimpleNamespace(
            use_mla=False, is_mm_prefix_lm=False, rswa_window=None, is_diffusion=False
        ),
        parallel_config=SimpleNamespace(
            decode_context_parallel_size=1, prefill_context_parallel_size=1
        ),
        cache_config=SimpleNamespace(
            block_size=128,
            user_specified_block_size=False,
            cache_dtype="auto",
            sliding_window_cache_dtype=None,
        ),
        kv_transfer_config=None,
    )


@contextmanager
def back_end(device="cpu"):
    """Gives the back end's modules, imported over stand-ins for the few names that they use."""
    vllm = MagicMock(__spec__=ModuleSpec("vllm", None), __version__="0.36.0")
    config = usual_config()
    vllm.config.get_current_vllm_config = vllm.config.get_current_vllm_config_or_none = lambda: (
        config
    )
    platform = vllm.platforms.current_platform
    platform.device_name = device
    platform.is_cpu, platform.is_cuda = (lambda: device == "cpu"), (lambda: device == "cuda")
    for name in ("AttentionBackend", "AttentionImpl", "AttentionMetadataBuilder"):
        setattr(vllm.v1.attention.backend, name, Base)
    sys.modules["vllm"] = vllm
    for name in MODULES:
        sys.modules[f"vllm.{name}"] = attrgetter(name)(vllm)
    try:
        own = {n: import_module(f"sinkwell._vllm.{n}") for n in ("backends", "layers", "step")}
        yield SimpleNamespace(vllm=vllm, config=config, **own)
    finally:
        for name in [n for n in sys.modules if n.startswith(("vllm.", "sinkwell._vllm."))]:
            del sys.modules[name]
        del sys.modules["vllm"]


def step_of(host, offsets, lengths, table, causal=True, device="cpu"):
    common = SimpleNamespace(
        num_reqs=len(lengths),
        query_start_loc=torch.tensor(offsets, dtype=torch.int32, device=device),
        seq_lens=torch.tensor(lengths, dtype=torch.int32, device=device),
        block_table_tensor=torch.tensor(table, dtype=torch.int32, device=device),
        slot_mapping=None,
        causal=causal,
    )
    return host.step.StepBuilder(None, [], None, device).build(0, common)


def replayed(host, recording, device=None):
    """Makes a recording's calls on random tensors, and gives them as `read_watched` does.

    The caches are laid out as they were, and start full of NaN. With a `device`, they are f16 in
    vLLM's usual layout.
    """
    layers, calls = read_recording(recording)
    memory = torch.full([2**22], 255, dtype=torch.uint8, device=device)
    dtype = torch.float16 if device else torch.float32
    made = {}
    for name, layer in layers.items():
        arguments = dict(layer["arguments"])
        if arguments.get("sinks") is not None:
            arguments["sinks"] = torch.tensor(arguments["sinks"], device=device)
        packed = layer["packed"] and not device
        kind = host.layers.PackedAttention if packed else host.layers.PlainAttention
        stored = dtype if device else getattr(torch, layer["dtype"])
        made[name] = kind(**arguments), memory.view(stored).as_strided(*layer["view"])

    generator = torch.Generator().manual_seed(0)
    for name, call in calls:
        (attention, cache), layer, tokens = made[name], layers[name], call["tokens"]
        heads, kv_heads, size = attention.num_heads, attention.num_kv_heads, attention.head_size
        shapes = (heads, size), (kv_heads, size), (kv_heads, layer["value_dim"])
        query, key, value = (
            torch.randn(tokens, *shape, generator=generator).to(device, dtype) for shape in shapes
        )
        new = {"key": key.cpu(), "value": value.cpu()}
        if "slots" in call:
            slots = torch.tensor(call["slots"], device=device)
            attention.do_kv_cache_update(UNSCALED, key, value, cache, slots)
            yield name, layer, call | new
            continue
        out = query.new_empty(tokens, heads, layer["value_dim"])
        numbers = (call[each] for each in ("offsets", "lengths", "table", "causal"))
        attention.forward(UNSCALED, query, key, value, cache, step_of(host, *numbers, device), out)
        done = call | {"query": query.cpu(), "out": out.cpu()}
        yield name, layer, done if cache.numel() else done | new
