"""A forward on sinkwell's caches: all layers or none, and only on keys of the same model."""

import weakref
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from .._errors import StateError
from ._batch import BatchCache
from ._cache import LayerCache, trim_together
from ._layers import all_or_none, is_ours, leaves, own_layers
from ._origin import Function, Origin, Text

# What a layer held before the forward: its length, and where that came from.
Past = tuple[int, Origin | None]


class _Guarded(list[Any]):
    """The caches as a model gets them, so that one which it passes them on to checks nothing."""


def forward(call: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Around the `__call__` of mlx-lm's models, which is (inputs, cache, ...)."""
    arguments: dict[Any, Any] = dict(enumerate(args)) | kwargs
    place = "cache" if "cache" in kwargs else 1
    caches = arguments.get(place)
    if isinstance(caches, _Guarded) or not is_ours(caches):
        return call(model, *args, **kwargs)
    arguments[place] = guarded = _Guarded(arguments[place])

    def run() -> Any:
        function, rows = Function.of(model), _rows(guarded)
        pasts = [{layer: (layer.offset, layer._origin) for layer in row} for row in rows]
        if any(length and origin is None for row in pasts for length, origin in row.values()):
            _check_depth(model, guarded)
        for row in rows:
            trim_together(row)
        ordered = (arguments[i] for i in range(len(args)))
        out = call(model, *ordered, **{name: arguments[name] for name in kwargs})
        given = [each for each in arguments.values() if each is not None and each is not guarded]
        for past, tokens in zip(pasts, _tokens(given, len(rows)), strict=True):
            _record(past, model, function, tokens)
        return out

    return all_or_none(guarded, run)


def _rows(caches: list[Any]) -> list[list[LayerCache]]:
    """The layers of each text."""
    batches = [each.rows for each in leaves(caches) if isinstance(each, BatchCache)]
    return [list(row) for row in zip(*batches, strict=True)] or [own_layers(caches)]


def _tokens(given: list[Any], rows: int) -> list[Any]:
    """Those of each row, or None where more than tokens goes in, such as embeddings."""
    ids = given[0] if len(given) == 1 else None
    if isinstance(ids, mx.array) and ids.shape[:-1] == (rows,):
        return [row.tolist() for row in ids]
    return [None] * rows


def _check_depth(model: Any, caches: list[Any]) -> None:
    """mlx-lm's models leave out the layers that have no cache."""
    make = getattr(type(model), "make_cache", None)
    if len(caches) < (depth := len(make(model) if make else getattr(model, "layers", ()))):
        raise StateError(
            f"this cache has {len(caches)} layers and the model {depth}, so it is from another "
            "model. Make a new cache."
        )


def _record(
    pasts: dict[LayerCache, Past], model: Any, function: Function, tokens: list[int] | None
) -> None:
    """Gives their new origin to the layers that took part. Those of a draft model have not."""
    layers = [layer for layer, (length, _) in pasts.items() if layer.offset > length]
    if not layers:
        return
    if len(lengths := {pasts[layer][0] for layer in layers}) > 1:
        raise StateError(
            f"one layer of this cache has seen {min(lengths):,} tokens and another "
            f"{max(lengths):,}. Trim every layer alike, or make a new cache."
        )
    (length,), end = lengths, layers[0].offset
    origins = {pasts[layer][1] for layer in layers} if length else set()
    for origin in filter(None, origins):
        if difference := origin.function.difference(function):
            raise StateError(
                f"this cache was filled by another model, or by this one before it changed: "
                f"{difference}. Go back to that model, or make a new cache."
            )
    texts = [origin and origin.text for origin in origins] or [Text()]
    if len(texts) > 1 and len({each.continued(length, [], length) for each in texts if each}) > 1:
        raise StateError("the layers of this cache hold different texts. Make a new cache.")
    text = None
    if tokens is not None and all(texts) and texts[0]:
        text = texts[0].continued(length, tokens[: end - length], layers[0]._floor.length)
    origin = Origin(function, text, weakref.ref(model))
    for layer in layers:
        layer._origin = origin
