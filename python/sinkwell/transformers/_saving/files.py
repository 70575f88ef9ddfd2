"""Saves one row of a SinkwellCache with its record, and loads it for the same function."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..._errors import ArgumentError, FormatError, shown
from .._model.function import Function, function_of
from .._model.weights import digest_of
from .._text.pool import Pool
from .._text.rows import Row
from .records import UNRECORDED, damaged, read_record, record_of

# The adapter's entry in the file's metadata.
KEY = "transformers"


def save_row(
    pool: Pool,
    row: Row,
    function: Function,
    path: str | os.PathLike[str],
    metadata: Mapping[str, str],
) -> None:
    if not isinstance(metadata, Mapping):
        raise ArgumentError(f"save: metadata is {shown(metadata)}, but must be a dict of strings.")
    if KEY in metadata:
        raise ArgumentError(f"save: the metadata key {KEY!r} is the cache's own. Choose another.")
    pool.save(row.sequence, path, {**metadata, KEY: record_of(row, function)})


def load_row(
    pool: Pool, path: str | os.PathLike[str], decoder: Any, recurrent: Iterable[int]
) -> tuple[Row, Function]:
    """The row, and the decoder's present function, which has been found to be the row's."""
    source = repr(os.fspath(path)) if isinstance(path, str | os.PathLike) else "the data"
    sequence, metadata = pool.load(path)
    try:
        return _checked(sequence, metadata, decoder, recurrent, f"load: {source}")
    except BaseException:
        sequence.free()  # or the traceback would hold its pages
        raise


def _checked(
    sequence: Any, metadata: dict[str, str], decoder: Any, recurrent: Iterable[int], source: str
) -> tuple[Row, Function]:
    if KEY not in metadata:
        raise FormatError(
            f"{source} was not saved by a SinkwellCache, and does not say which model it is for. "
            "Read the text afresh."
        )
    row, saved = read_record(metadata[KEY], sequence, source)
    compared = function = function_of(decoder)
    if saved.adapters == UNRECORDED:
        # Its one digest covers every adapter that was loaded, active or not.
        compared = replace(function, adapters=UNRECORDED, weights=digest_of(decoder.parameters()))
    if difference := saved.difference(compared):
        raise FormatError(f"{source} is from another model: {difference}. Read the text afresh.")
    recurrent = recurrent if sequence.length else ()
    if {name.partition(".")[0] for name in row.state} != set(map(str, recurrent)):
        raise damaged(source)
    if compared.weights != function.weights:
        warnings.warn(
            f"{source} does not say which of the model's adapters was active. If it is not the "
            "present one, the answers will be wrong. Save the cache again to record it.",
            stacklevel=4,
        )
    return row, function
