"""A prompt cache as a whole: mlx-lm's list, with an entry for each layer of a model."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from mlx.utils import tree_map
from mlx_lm.models import cache as stock

from ._batch import BatchCache
from ._cache import LayerCache

Result = TypeVar("Result")


def leaves(caches: Iterable[Any]) -> Iterator[Any]:
    """Looks inside the lists that layers with both attention and recurrent state have."""
    for each in caches:
        yield from leaves(each.caches) if isinstance(each, stock.CacheList) else (each,)


def replace_each(caches: Iterable[Any], replace: Callable[[Any], Any]) -> list[Any]:
    return [
        stock.CacheList(*replace_each(each.caches, replace))
        if isinstance(each, stock.CacheList)
        else replace(each)
        for each in caches
    ]


def own_layers(caches: Iterable[Any]) -> list[LayerCache]:
    return [each for each in leaves(caches) if isinstance(each, LayerCache)]


def is_ours(caches: object) -> bool:
    return isinstance(caches, list | tuple) and any(
        isinstance(each, LayerCache | BatchCache) for each in leaves(caches)
    )


def all_or_none(caches: Iterable[Any], change: Callable[[], Result]) -> Result:
    """If `change` raises, even KeyboardInterrupt, every layer is as it was."""
    before = []
    for leaf in leaves(caches):
        if isinstance(leaf, LayerCache | BatchCache):
            # Their attributes are replaced, never changed, so this copies no page.
            rows = leaf.rows if isinstance(leaf, BatchCache) else ()
            before += [(each, dict(vars(each))) for each in (leaf, *rows)]
        elif hasattr(leaf, "__dict__"):
            before.append((leaf, tree_map(copy.copy, vars(leaf))))
    try:
        return change()
    except BaseException:
        for each, attributes in before:
            each.__dict__ = attributes
        raise
