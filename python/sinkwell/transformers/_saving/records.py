"""What goes with a row's keys when they leave the process: its tokens, and the model's function."""

import base64
import json
from array import array
from operator import index
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from ..._errors import FormatError
from .._model.function import Function
from .._text.history import History
from .._text.rows import Row

VERSION = 1
# Stands for the adapters in a record that does not give them, as those of release 0.1.0 do not.
UNRECORDED = "unrecorded"


def record_of(row: Row, function: Function) -> str:
    row.require_no_source("save")
    record = {
        "version": VERSION,
        "config": function.config,
        "weights": function.weights,
        "adapters": function.adapters,
        "adapter_names": function.adapter_names,
        "buffers": function.buffers,
        "tokens": row.history.recent.tolist(),
        "digested": row.history.digested,
        "digest": row.history.digest.hex(),
        "padding": row.padding,
        "shifts": row.shifts,
        "state": base64.b64encode(row.state_bytes()).decode(),
    }
    return json.dumps(record, separators=(",", ":"))


def read_record(text: str, sequence: Any, source: str) -> tuple[Row, Function]:
    """`source` begins the message of a FormatError."""
    try:
        record = json.loads(text)
        if record["version"] != VERSION:
            raise FormatError(
                f"{source} has a record of version {record['version']!r}, but {VERSION} is known. "
                "Read the text afresh."
            )
        row = Row(
            sequence,
            array("q", record["padding"]).tolist(),
            History(
                array("q", record["tokens"]), record["digested"], bytes.fromhex(record["digest"])
            ),
            safetensors.torch.load(base64.b64decode(record["state"])),
            tuple((index(length), index(shift)) for length, shift in record.get("shifts", ())),
        )
        adapters = record.get("adapters", UNRECORDED), list(record.get("adapter_names", ()))
        if _is_consistent(row):
            return row, Function(
                dict(record["config"]), record["weights"], *adapters, record.get("buffers")
            )
    except (KeyError, OverflowError, RecursionError, SafetensorError, TypeError, ValueError):
        pass
    raise damaged(source)


def damaged(source: str) -> FormatError:
    return FormatError(f"{source} has a damaged record of its tokens. Read the text afresh.")


def _is_consistent(row: Row) -> bool:
    history, length = row.history, row.sequence.length
    return (
        history.digested + len(history.recent) == length
        and 0 <= history.digested <= length - row.sequence.rewindable
        and all(0 < start <= length and abs(shift) < 2**40 for start, shift in row.shifts)
        and row.padding == sorted({column for column in row.padding if 0 <= column < row.columns})
    )
