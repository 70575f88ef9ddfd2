"""Appends vLLM's calls of the back end to the file that WATCH_FILE names, in any of its processes.

Only the first four layers are watched. tests/python/vllm_calls.py reads the file.
"""

import functools
import inspect
import os
import pickle
from pathlib import Path

import torch
from vllm.model_executor.models.utils import extract_layer_index


def install():
    from sinkwell._vllm.layers import PlainAttention

    for name, describe in (("do_kv_cache_update", _store), ("forward", _attend)):
        setattr(PlainAttention, name, _watched(getattr(PlainAttention, name), describe))
    make = PlainAttention.__init__

    @functools.wraps(make)
    def remember(self, *arguments, **keywords):
        make(self, *arguments, **keywords)
        given = inspect.signature(make).bind(self, *arguments, **keywords).arguments
        self.given = {name: value for name, value in given.items() if name != "self"}

    PlainAttention.__init__ = remember


def _watched(method, describe):
    def watched(self, layer, *arguments, **keywords):
        result = method(self, layer, *arguments, **keywords)
        path = os.environ.get("WATCH_FILE")
        if not path or extract_layer_index(layer.layer_name) >= 4:
            return result
        if call := describe(*arguments, **keywords):
            with Path(path).open("ab") as file:
                pickle.dump((layer.layer_name, _layer(self, layer), call), file)
        return result

    return watched


def _layer(attention, layer):
    cache = layer.kv_cache
    return {
        "arguments": {
            n: x.detach() if torch.is_tensor(x) else x for n, x in attention.given.items()
        },
        "packed": hasattr(attention, "_layer"),
        "value_dim": layer.head_size_v,
        "dtype": str(cache.dtype).removeprefix("torch."),
        "view": [list(cache.shape), list(cache.stride()), cache.storage_offset()],
    }


def _store(key, value, kv_cache, slot_mapping):
    if kv_cache.numel() > 0:
        return {"slots": slot_mapping.tolist(), "key": key.clone(), "value": value.clone()}
    return None


def _attend(query, key, value, kv_cache, step, output, **_):
    if step is None:
        return None
    call = {
        "offsets": step.query_start_loc.tolist(),
        "lengths": step.seq_lens.tolist(),
        "table": step.block_table.tolist(),
        "causal": step.causal,
        "query": query.clone(),
        "out": output.clone(),
    }
    return call if kv_cache.numel() else call | {"key": key.clone(), "value": value.clone()}
