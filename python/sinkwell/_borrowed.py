"""What `sinkwell.borrowed` exports."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

from . import _core, _dpctl, _frameworks
from ._devices import device_of
from ._errors import ArgumentError, shown
from ._frameworks import as_array, optional_numpy, to_numpy
from ._limits import ALLOCATION_ERRORS, check_count, reraise
from ._selection import selection

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Entry:
    """One sequence of a call. Its keys have the positions 0 to keys - 1.

    Args:
        queries: How many queries it has.
        keys: How many keys, the new ones included.
        first_query: Its first row in `query` and `out`. Right after the entry before unless given.
            Entries take their rows in order.
        first_key: Key j is token first_key + j: of the pages in `page_table`, of `slots`, or with
            neither, of all pages one after another.
        page_table: The sequence's pages. Only those with keys that the rule lets some query see
            need be valid.
        slots: In place of `page_table`, one slot for each token.
        query_offset: The position of its first query, which may be negative. keys - queries
            unless given.
        mask: [queries, heads, keys], where an axis of size 1 is repeated. Booleans that are True
            where a key is seen, or floats that are added to the scores after the softcap, of which
            -inf hides a key. A key must pass both the mask and the rule.
        key_scales: A key is what is stored times this: one number, or one for each KV head.
        value_scales: The same for values.
        alibi_slopes: One for each query head; slope * |distance| is subtracted from each score.
    """

    queries: int
    keys: int
    _: KW_ONLY
    first_query: int | None = None
    first_key: int = 0
    page_table: Any = None
    slots: Any = None
    query_offset: int | None = None
    mask: Any = None
    key_scales: Any = None
    value_scales: Any = None
    alibi_slopes: Any = None


@dataclass(frozen=True)
class NewTokens:
    """Keys and values to write into the pages. They are converted, and fp8 saturates.

    Args:
        key: [tokens, kv_heads, head_dim], in any dtype that pages can have.
        value: [tokens, kv_heads, value_dim].
        slots: Where each token goes, or -1 for nowhere. One slot of a call, that of a batch's
            padding, may come many times, and takes the first of its tokens.
        key_scales: What is stored is the key divided by this: one number, or one for each KV head.
        value_scales: The same for values.
    """

    key: Any
    value: Any
    slots: Any
    _: KW_ONLY
    key_scales: Any = None
    value_scales: Any = None


def attention(
    *,
    entries: Sequence[Entry],
    query: Any,
    key_pages: Any,
    value_pages: Any,
    new: Sequence[NewTokens] = (),
    window: int | None = None,
    sink_tokens: int = 0,
    chunk: int | None = None,
    ahead: int | None = 0,
    value_query: Any = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    out: Any = None,
    return_lse: bool = False,
    select: Any = None,
    select_block: int = 1,
) -> Any:
    """Store any new tokens, then attend each entry's queries over its keys.

    The query at position p sees the key at j when j <= p + ahead, and j < sink_tokens or j is both
    in the window (p - j < window) and in the chunk (p // chunk == j // chunk).

    With a GPU query, the pages, masks, new tokens and `sinks` are on its device too, and the work
    is queued on the current stream. Page tables, slots, scales and slopes are read on the host, so
    giving those in a GPU's memory waits for the device.

    Args:
        entries: The sequences.
        query: [tokens, query_heads, head_dim], in float32, float16 or bfloat16.
        key_pages: [pages, page_size, kv_heads, head_dim].
        value_pages: [pages, page_size, kv_heads, value_dim]. It may be a view of `key_pages`.
        new: What to store first.
        window: None sets no limit to the left.
        sink_tokens: How many of the first keys escape the window and the chunk.
        chunk: The length of a chunk.
        ahead: How many later keys a query sees. 0 is causal, and None sets no limit.
        value_query: [tokens, query_heads, value_dim]. Its product with a value joins the score.
        scale: Unless given, head_dim ** -0.5, or (head_dim + value_dim) ** -0.5 with `value_query`.
        softcap: Scaled scores become softcap * tanh(score / softcap).
        sinks: One logit for each query head that joins the softmax denominator.
        out: Where to write the result. Rows of no entry are left as they are.
        return_lse: Also return the log of the softmax denominator.
        select: As in `sinkwell.attention`, and not with a mask. Only the pages, or slots, of listed
            keys then need be valid.
        select_block: How many keys a block of `select` has.

    Returns:
        [tokens, query_heads, value_dim], of the query's kind and dtype. With `return_lse`, a pair
        of that and float32 [tokens, query_heads]. Rows of no entry are 0, with an lse of -inf.
    """
    device = device_of(query)
    queries = device.export("attention: query", query)
    tokens = _new_tokens(device, new)
    export_pages = device.export_written if tokens else device.export
    keys = export_pages("attention: key_pages", key_pages)
    values = export_pages("attention: value_pages", value_pages)
    given_out = out is not None
    if not given_out:
        out = device.empty_like(query, (*query.shape[:2], *value_pages.shape[-1:]))
    lse = device.empty_like(query, query.shape[:2], float32=True) if return_lse else None
    entries = _items("attention: entries", entries, Entry)
    site = _Site(device, query)
    _core.attend_borrowed(
        [_entry_fields(device, entry) for entry in entries],
        queries,
        keys,
        values,
        tokens,
        (window, sink_tokens, chunk, ahead),
        None if value_query is None else device.export("attention: value_query", value_query),
        device.export_written("attention: out", out),
        None if lse is None else device.export("attention: lse", lse),
        scale,
        softcap,
        None if sinks is None else device.export_floats("attention: sinks", sinks),
        site.for_binding(),
        selection(select, select_block),
    )
    for rows in _rows_of_no_entry(entries, query.shape[0]):
        if not given_out:
            out[rows] = 0
        if lse is not None:
            lse[rows] = -np.inf
    sources = [query, key_pages, value_pages, value_query, sinks]
    sources += [tensor for item in new for tensor in (item.key, item.value)]
    sources += [tensor for entry in entries for tensor in (entry.mask, entry.alibi_slopes)]
    device.after_call(out, lse, sources)
    return (out, lse) if return_lse else out


def store(*, key_pages: Any, value_pages: Any, new: Sequence[NewTokens]) -> None:
    """Write new tokens into their slots: all of them, or after a refusal none."""
    device = device_of(key_pages)
    site = _Site(device, key_pages)
    _core.store_borrowed(
        device.export_written("store: key_pages", key_pages),
        device.export_written("store: value_pages", value_pages),
        _new_tokens(device, new),
        site.for_binding(),
    )
    device.after_call(key_pages, None, ())


def merge(parts: Sequence[tuple[Any, Any]], *, out: Any = None) -> tuple[Any, Any]:
    """Join attention over separate sets of keys into attention over them all.

    Args:
        parts: (output, lse) pairs of [tokens, heads, dim] and float32 [tokens, heads]. Give `sinks`
            to one part's call only. A row whose lse is infinite saw nothing, and is left out.
        out: Where to write the output. It may be one of the parts' outputs.

    Returns:
        The (output, lse) pair, of the first part's kind and dtype.
    """
    if not [_checked_pair(part) for part in _items("merge: parts", parts, object)]:
        raise ArgumentError("merge: there are no parts. Give at least one.")
    first = parts[0][0]
    device = device_of(first)
    pairs = [_part_fields(device, *part) for part in parts]
    if out is None:
        out = device.empty_like(first, first.shape)
    lse = device.empty_like(first, first.shape[:2], float32=True)
    site = _Site(device, first)
    results = device.export_written("merge: out", out), device.export("merge: lse", lse)
    _core.merge_borrowed(pairs, *results, site.for_binding())
    device.after_call(out, lse, [each for part in parts for each in part])
    return out, lse


class _Site:
    """Where a call runs, and the workspace that it has taken there."""

    def __init__(self, device: Any, tensor: Any) -> None:
        self._device, self._tensor = device, tensor
        self._memory: object = None

    def for_binding(self) -> tuple[object, Callable[[int], int]] | None:
        stream = self._device.stream_of(self._tensor)
        return None if stream is None else (stream, self._take)

    def _take(self, size: int) -> int:
        self._memory, address = self._device.workspace(self._tensor, size)
        return int(address)


def _items(name: str, items: Any, kind: type[_Item]) -> Sequence[_Item]:
    if not isinstance(items, list | tuple) or not all(isinstance(item, kind) for item in items):
        what = "" if kind is object else f" of {kind.__name__}"
        raise ArgumentError(f"{name} is {shown(items)}, but must be a list{what}.")
    return items


def _rows_of_no_entry(entries: Sequence[Entry], rows: int) -> Iterator[slice]:
    free = 0
    for entry in entries:
        first = free if entry.first_query is None else int(entry.first_query)
        if first > free:
            yield slice(free, first)
        free = first + int(entry.queries)
    if free < rows:
        yield slice(free, rows)


def _scales(name: str, scales: Any) -> object:
    if scales is None:
        return None
    check_count(name, scales)
    array = as_array(scales)
    return to_numpy(name, array[None] if array.ndim == 0 else array, np.float32)


def _entry_fields(device: Any, entry: Entry) -> tuple[object, ...]:
    return (
        entry.queries,
        entry.keys,
        entry.first_query,
        entry.first_key,
        optional_numpy("Entry: page_table", entry.page_table, np.int32),
        optional_numpy("Entry: slots", entry.slots, np.int64),
        entry.query_offset,
        None if entry.mask is None else device.export("Entry: mask", entry.mask),
        _scales("Entry: key_scales", entry.key_scales),
        _scales("Entry: value_scales", entry.value_scales),
        optional_numpy("Entry: alibi_slopes", entry.alibi_slopes, np.float32),
    )


def _new_tokens(device: Any, new: Sequence[NewTokens]) -> list[tuple[object, ...]]:
    return [
        (
            device.export("store: key", item.key),
            device.export("store: value", item.value),
            to_numpy("store: slots", item.slots, np.int64),
            _scales("store: key_scales", item.key_scales),
            _scales("store: value_scales", item.value_scales),
        )
        for item in _items("new", new, NewTokens)
    ]


def _checked_pair(part: Any) -> object:
    if not isinstance(part, list | tuple) or len(part) != 2:
        raise ArgumentError(f"merge: a part is {shown(part)}, but must be (output, lse).")
    return part


def _part_fields(device: Any, out: Any, given: Any) -> tuple[object, object]:
    output = device.export("merge: a part's output", out)
    lse = given if hasattr(given, "shape") else as_array(given)
    if tuple(lse.shape) != tuple(out.shape[:2]):
        raise ArgumentError(
            f"merge: a part's lse has shape {list(lse.shape)}, but its output needs "
            f"{list(out.shape[:2])}: [tokens, heads]."
        )
    try:
        flat = lse.__array_namespace__().reshape(lse, -1) if _dpctl.holds(lse) else lse.reshape(-1)
        if device is not _frameworks:
            return output, device.export_floats("merge: a part's lse", flat)
        return output, to_numpy("merge: a part's lse", flat, np.float32, len(flat))
    except ALLOCATION_ERRORS as error:
        reraise(f"an lse of shape {list(lse.shape)}", error)
