"""Has mlx-lm's `LRUPromptCache` ask sinkwell's caches what they hold and how far back they go.

By itself it believes an entry's key, and takes a trimmable cache to be so by any amount.
"""

import copy
from collections.abc import Callable
from typing import Any

from mlx_lm.models import cache as stock

from ._cache import LayerCache
from ._layers import is_ours, leaves, own_layers
from ._origin import common_length


class _Wrapped:
    """Ends an entry that cannot stand in for its prefixes, so that mlx-lm keeps those."""

    nbytes = 0

    def is_trimmable(self) -> bool:
        return False


def insert_cache(
    insert: Callable[..., None],
    prompts: Any,
    /,
    model: Any,
    tokens: list[int],
    prompt_cache: list[Any],
    **options: Any,
) -> None:
    if is_ours(prompt_cache):
        # A copy is free, and stays the key's text when the caller goes on.
        prompt_cache = copy.deepcopy(list(prompt_cache))
        if any(layer._floor.length for layer in own_layers(prompt_cache)):
            prompt_cache.append(_Wrapped())
    insert(prompts, model, tokens, prompt_cache, **options)


def fetch_nearest_cache(
    fetch: Callable[..., Any], prompts: Any, /, model: Any, tokens: list[int]
) -> Any:
    found = prompts._trie.search(model, tokens)
    keys = [key for key in (found.exact, found.shorter, found.longer) if key is not None]
    entries = [(key, prompts._trie.get(model, key).prompt_cache) for key in keys]
    if not any(is_ours(entry) for _, entry in entries):
        return fetch(prompts, model, tokens)
    length, best = 0, None
    for key, entry in entries:
        caches = [each for each in entry if not isinstance(each, _Wrapped)]
        if is_ours(caches) and (usable := _usable(caches, key, tokens)) > length:
            length, best = usable, copy.deepcopy(caches)
    if best is None:
        return None, tokens
    # A draft model's layers may be a token behind, so each is trimmed by its own amount.
    for each in leaves(best):
        if each.is_trimmable():
            each.trim(each.offset - length)
    return best, tokens[length:]


def _usable(caches: list[Any], key: list[int], tokens: list[int]) -> int:
    """How many of the first tokens a copy of this entry can stand for."""
    layers: list[LayerCache] = own_layers(caches)
    origins = {layer._origin for layer in layers if layer._origin}
    if any(origin.is_outdated() for origin in origins):
        return 0
    length = min(
        common_length(key, tokens if key == tokens else tokens[:-1]),
        *(layer.offset for layer in layers),
        *(origin.text.shared_with(tokens) for origin in origins if origin.text),
    )
    can_trim = stock.can_trim_prompt_cache(caches)
    is_in_reach = all(
        length == layer.offset or (can_trim and length >= layer._floor.length) for layer in layers
    )
    return length if is_in_reach else 0
