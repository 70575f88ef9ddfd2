"""A SinkwellCache without its model, in the plain types that even `torch.load` trusts."""

from dataclasses import asdict, dataclass
from typing import Any

from ..._core import inspect_saved
from ..._errors import FormatError
from .._model.function import Function
from .._model.rope import RopeBorder
from .._model.transfers import CPU
from .._text.batch import Batch
from .._text.pool import Pool
from .._text.rows import Row
from .records import read_record, record_of

VERSION = 1


@dataclass(frozen=True)
class Traits:
    """What a cache knows of its model even while it has none."""

    model_type: str
    rope_border: RopeBorder | None
    # The options from which its layers are planned.
    policy: dict[str, Any]
    # Whether `token_type_ids` are part of a text.
    embeds_types: bool


def pickled(batch: Batch, function: Function, traits: Traits) -> dict[str, Any]:
    batch.require_no_tree("pickle")
    # Even an empty sequence has the layers.
    rows = batch.rows or [Row(batch.pool.new_sequence())]
    return {
        "version": VERSION,
        "rows": [(batch.pool.to_bytes(row.sequence), record_of(row, function)) for row in rows],
        # A folder is one machine's.
        "limits": {name: n for name, n in batch.pool.limits.items() if name != "page_folder"},
        "packs": batch.packs,
        "traits": asdict(traits),
    }


def unpickled(state: dict[str, Any]) -> tuple[Batch, Traits]:
    source = "SinkwellCache: the pickle"
    if state.get("version") != VERSION:
        raise FormatError(f"{source} has version {state.get('version')!r}, but {VERSION} is known.")
    layers = list(inspect_saved(state["rows"][0][0]).layers)
    # It moves to its model's device when it meets that.
    pool = Pool(layers, (CPU,) * len(layers), **state["limits"])
    read = [read_record(record, pool.load(data)[0], source) for data, record in state["rows"]]
    batch = Batch(pool, state["packs"], (row for row, _ in read if row.columns), read[0][1])
    border = state["traits"]["rope_border"]
    # Pickles of release 0.1.0 do not say which model embeds types.
    traits = {"embeds_types": state["traits"]["model_type"] == "gpt2"} | state["traits"]
    return batch, Traits(**traits | {"rope_border": border and RopeBorder(**border)})
