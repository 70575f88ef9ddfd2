"""Chooses a cache for each layer of a model."""

import copy
from typing import Any

import mlx.core as mx
from mlx_lm.models import cache as stock

from .._errors import ArgumentError
from .._layer import Storage
from ._cache import DEFAULT_REWIND, LayerCache, trim_together
from ._kinds import KVCache, RotatingKVCache
from ._layers import replace_each
from ._takeover import guard_model

DEFAULT_KEEP = 4


def make_prompt_cache(
    model: Any,
    max_kv_size: int | None = None,
    *,
    keep: int | None = None,
    storage: Storage | None = None,
    rewind: int = DEFAULT_REWIND,
) -> list[Any]:
    """A cache for each layer of an mlx-lm model, to pass as `prompt_cache`.

    The model is tried on two tokens, and refused if it cannot run on sinkwell's attention.

    Args:
        model: A loaded model. With mlx-lm's own caches it behaves as before.
        max_kv_size: The most tokens that a query sees. None follows the model's own layers, and a
            layer whose own window is no wider keeps it.
        keep: How many of those are the text's first. 4 unless given.
        storage: A storage type of `Layer`, or a (key, value) pair. The model's dtype unless given.
        rewind: How many tokens can be trimmed once a window has filled.
    """
    if not (callable(model) and (hasattr(model, "make_cache") or hasattr(model, "layers"))):
        raise ArgumentError(
            f"make_prompt_cache: model is a {type(model).__name__}, but must be the first of the "
            "two things that mlx_lm.load returns."
        )
    if max_kv_size is None and keep:
        raise ArgumentError(f"make_prompt_cache: keep is {keep}, which needs a max_kv_size.")
    options: dict[str, Any] = {"storage": storage, "rewind": rewind}
    imposed: LayerCache = (
        KVCache(storage=storage)
        if max_kv_size is None
        else RotatingKVCache(max_kv_size, DEFAULT_KEEP if keep is None else keep, **options)
    )
    ours: list[LayerCache] = []

    def replace(own: Any) -> Any:
        # They are sinkwell's already if the model's make_cache has been replaced.
        is_ring = type(own) in (stock.RotatingKVCache, RotatingKVCache)
        if is_ring and (max_kv_size is None or own.max_size <= max_kv_size):
            ours.append(RotatingKVCache(own.max_size, own.keep, **options))
        elif is_ring or type(own) in (stock.KVCache, KVCache):
            ours.append(copy.copy(imposed))
        elif isinstance(own, stock.ArraysCache):
            return own
        else:
            raise _refusal(model, f"it needs a {type(own).__name__}.")
        return ours[-1]

    caches = replace_each(stock.make_prompt_cache(model), replace)
    if not ours:
        raise _refusal(model, "it has no attention layers.")
    trim_together(ours)
    guard_model(model)
    _try_out(model, copy.deepcopy(caches))
    return caches


def _try_out(model: Any, caches: list[Any]) -> None:
    try:
        model(mx.array([[0, 0]]), cache=caches)
    except ArgumentError as error:
        raise _refusal(model, str(error)) from error
    except (AttributeError, TypeError, ValueError) as error:  # a stand-in was taken for an array
        cause = "it works on its cache or mask outside scaled_dot_product_attention."
        raise _refusal(model, cause) from error


def _refusal(model: Any, cause: str) -> ArgumentError:
    name = getattr(model, "model_type", None) or type(model).__module__.rpartition(".")[2]
    return ArgumentError(f"make_prompt_cache: {name} cannot run on sinkwell's caches: {cause}")
