"""Checks the state of mlx-lm's caches, which may come from a file, and puts it in time's order."""

from typing import Any, NamedTuple

import mlx.core as mx

from .._errors import FormatError


class Tokens(NamedTuple):
    """Keys and values are [batch, kv_heads, rows, dim]: the kept tokens, and then the latest."""

    keys: mx.array
    values: mx.array
    length: int


def plain_tokens(cache: Any) -> Tokens | None:
    rows = _checked_rows(cache.keys, cache.values, cache.offset)
    if cache.offset > rows:
        raise FormatError(f"its offset is {cache.offset:,}, but it holds {rows:,} tokens.")
    return _select(cache, [slice(cache.offset)])


def rotating_tokens(cache: Any) -> Tokens | None:
    rows = _checked_rows(cache.keys, cache.values, cache.offset)
    length, keep, index = cache.offset, cache.keep, cache._idx
    if index == length <= rows:
        return _select(cache, [slice(length)])
    # The next row to be written is the oldest, unless the rows are in order and it is past them.
    is_ring = rows == cache.max_size and isinstance(index, int) and keep < index < rows
    if not (cache.max_size <= rows <= length and (index == rows or is_ring)):
        raise FormatError(
            f"its {rows:,} rows do not fit its offset of {length:,}, max_size of "
            f"{cache.max_size:,} and write index of {index}."
        )
    return _select(cache, [slice(keep), slice(index, rows), slice(keep, index)])


def _checked_rows(keys: Any, values: Any, offset: Any) -> int:
    if not isinstance(offset, int) or offset < 0:
        raise FormatError(f"its offset is {offset!r}, but must be a count of tokens.")
    if keys is None and values is None:
        return 0
    are_arrays = all(isinstance(each, mx.array) and each.ndim == 4 for each in (keys, values))
    if not (are_arrays and keys.shape[:3] == values.shape[:3] and all(keys.shape[:2])):
        raise FormatError("its keys and values are not both [batch, kv_heads, tokens, dim].")
    return int(keys.shape[2])


def _select(cache: Any, parts: list[slice]) -> Tokens | None:
    if cache.offset == 0:
        return None
    keys, values = (
        mx.concatenate([each[:, :, part] for part in parts], axis=2)
        for each in (cache.keys, cache.values)
    )
    return Tokens(keys, values, cache.offset)
