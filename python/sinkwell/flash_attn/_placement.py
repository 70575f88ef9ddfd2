"""Where each sequence's keys lie, and where its new ones go, checked against the room there is."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._errors import ArgumentError
from ._call import Call
from ._lengths import (
    INTEGERS,
    Spans,
    check_at_most,
    read_integers,
    read_offsets,
    read_signed,
    read_spans,
    zeroed,
)


class Placement(NamedTuple):
    """Each list has an item for each sequence. The first three are `borrowed.Entry`'s."""

    first_keys: list[int]
    keys: list[int]
    page_tables: list[Any]
    lengths: list[int]  # before the append, left padding included
    slots: NDArray[np.int64] | None  # for each new token, and -1 for those of padding
    padding: set[int]  # the sequences that only fill the batch: they store and see nothing


def place(call: Call, queries: Spans, new: Spans | None) -> Placement:
    batch = len(queries.counts)
    table = None if call.page_table is None else _read_table(call.page_table)
    added = [0] * batch if new is None else new.counts
    padding = _find_padding(call, queries.counts, added)
    origins, room, rows = _find_rows(call, batch, table, padding)
    lengths, source = _read_lengths(call, batch, room, padding)
    if new is not None and 0 in lengths:
        padding |= _find_repeats(table, rows, lengths, zeroed(added, padding))
    added = zeroed(added, padding)
    ends = [length + count for length, count in zip(lengths, added, strict=True)]
    for index in range(batch):
        if ends[index] > room[index]:
            raise _no_room(call, index, source, lengths[index], added[index], room[index])
    pads = [0] * batch
    if call.cache_leftpad is not None:
        pads = read_integers("cache_leftpad", call.cache_leftpad, batch, padding)
        check_at_most("cache_leftpad", pads, lengths, "cache_seqlens, which includes it, is {}")

    if table is not None:
        table = table[rows, : -(-max(ends, default=0) // call.k_cache.shape[1])]
        _check_pages(call, table, rows, pads, ends)
        table = table.astype(np.int32, copy=False)
    slots = None
    if new is not None:
        _check_one_append_per_row(rows, added)
        stored = Spans(new.starts, added)
        owners = stored.owners()
        slots = (np.array(origins, np.int64) + np.array(lengths, np.int64))[owners]
        slots += stored.indices()
        if table is not None:
            slots = _through_table(table, owners, slots, call.k_cache)
        if added != new.counts:
            kept, slots = slots, np.full(sum(new.counts), -1, np.int64)
            slots[stored.rows() - new.starts[0]] = kept
    return Placement(
        first_keys=[origin + pad for origin, pad in zip(origins, pads, strict=True)],
        keys=[end - pad for end, pad in zip(ends, pads, strict=True)],
        page_tables=[None] * batch if table is None else list(table),
        lengths=lengths,
        slots=slots,
        padding=padding,
    )


def _find_padding(call: Call, queries: list[int], added: list[int]) -> set[int]:
    """The sequences with nothing to do, and those that would have no keys after the append."""
    padding = {i for i, count in enumerate(queries) if count == 0 and added[i] == 0}
    if call.cache_seqlens is not None:
        lengths = read_signed("cache_seqlens", call.cache_seqlens, len(queries))
        # A host that takes the new tokens from a total of 0 comes to a negative length.
        padding.update(
            i
            for i, length in enumerate(lengths)
            if length <= 0 and (-max(added[i], 1) <= length < 0 or length == added[i] == 0)
        )
    return padding


def _find_repeats(
    table: NDArray[Any] | None, rows: list[int], lengths: list[int], added: list[int]
) -> set[int]:
    """Of the empty sequences that append to one row or page, all but the first."""
    firsts: dict[int, int] = {}
    places = rows if table is None or table.size == 0 else table[rows, 0].tolist()
    return {
        i
        for i, place in enumerate(places)
        if lengths[i] == 0 and added[i] and firsts.setdefault(place, i) != i
    }


def _read_table(table: Tensor) -> NDArray[Any]:
    if table.ndim != 2 or table.dtype not in INTEGERS:
        raise ArgumentError(
            f"page_table is {table.dtype} of shape {list(table.shape)}, "
            "but must be int32 or int64 of shape [rows, pages per row]."
        )
    return table.numpy(force=True)


def _find_rows(
    call: Call, batch: int, table: NDArray[Any] | None, padding: set[int]
) -> tuple[list[int], list[int], list[int]]:
    """Each sequence's first token, its room in tokens, and its row of the cache or the table."""
    rows = list(range(batch))
    if table is None and call.cu_seqlens_k is not None:
        return *read_spans("k_cache", call.k_cache, "cu_seqlens_k", call.cu_seqlens_k, batch), rows

    name = "k_cache" if table is None else "page_table"
    count = call.k_cache.shape[0] if table is None else table.shape[0]
    if call.cache_batch_idx is not None:
        rows = read_integers("cache_batch_idx", call.cache_batch_idx, batch, padding)
        check_at_most(
            "cache_batch_idx", rows, [count - 1] * batch, f"the last row of {name} is {{}}"
        )
    elif count < batch or (count > batch and not call.spare_rows):
        raise ArgumentError(f"{name} has {count} rows, but q has {batch} sequences.")
    size = call.k_cache.shape[1]
    if table is None:
        return [row * size for row in rows], [size] * batch, rows
    return [0] * batch, [table.shape[1] * size] * batch, rows


def _read_lengths(
    call: Call, batch: int, room: list[int], padding: set[int]
) -> tuple[list[int], str]:
    """The lengths before the append, and the argument that gave them."""
    if call.cache_seqlens is not None:
        return read_integers("cache_seqlens", call.cache_seqlens, batch, padding), "cache_seqlens"
    if call.k is not None:
        raise ArgumentError("k and v are given without cache_seqlens, which says where they go.")
    if call.cu_seqlens_k is not None and call.page_table is not None:
        spans = read_offsets("cu_seqlens_k", call.cu_seqlens_k, batch)
        return zeroed(spans.counts, padding), "cu_seqlens_k"
    return zeroed(room, padding), "k_cache"


def _no_room(
    call: Call, index: int, source: str, length: int, added: int, room: int
) -> ArgumentError:
    if call.page_table is not None:
        holder = f"page_table has room for {room}, in pages of {call.k_cache.shape[1]}"
    elif call.cu_seqlens_k is not None:
        holder = f"cu_seqlens_k gives it {room}"
    else:
        holder = f"k_cache has room for {room}"
    more = f" and k adds {added}" if added else ""
    return ArgumentError(f"{source} gives sequence {index} {length} tokens{more}, but {holder}.")


def _check_pages(
    call: Call, used: NDArray[Any], rows: list[int], pads: list[int], ends: list[int]
) -> None:
    """Only pages that hold keys need be valid: hosts fill the rest of a row with anything."""
    pages, size = call.k_cache.shape[:2]
    if used.size == 0 or (used.min() >= 0 and used.max() < pages):
        return
    starts = np.arange(used.shape[1]) * size
    first, end = np.array(pads)[:, None], np.array(ends)[:, None]
    live = np.maximum(starts, first) < np.minimum(starts + size, end)
    wrong = live & ((used < 0) | (used >= pages))
    if wrong.any():
        index, column = np.argwhere(wrong)[0]
        raise ArgumentError(
            f"page_table[{rows[index]}, {column}] is {used[index, column]} and holds keys of "
            f"sequence {index}, but k_cache has pages 0 to {pages - 1}."
        )


def _check_one_append_per_row(rows: list[int], added: list[int]) -> None:
    writers: dict[int, int] = {}
    for index, row in enumerate(rows):
        if added[index] and writers.setdefault(row, index) != index:
            raise ArgumentError(
                f"cache_batch_idx has sequences {writers[row]} and {index} both append to row "
                f"{row}. Give each its own row."
            )


def _through_table(
    table: NDArray[Any], rows: NDArray[np.int64], tokens: NDArray[np.int64], cache: Tensor
) -> NDArray[np.int64]:
    size = cache.shape[1]
    slots: NDArray[np.int64] = table[rows, tokens // size].astype(np.int64) * size + tokens % size
    ordered = np.sort(slots)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        page, offset = divmod(int(repeated[0]), size)
        raise ArgumentError(
            f"page_table sends two new tokens to token {offset} of page {page}. "
            "Copy a shared page before appending to it."
        )
    return slots
