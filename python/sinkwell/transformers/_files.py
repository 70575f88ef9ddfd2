"""What a SinkwellCache adds to a saved sequence: the model's identity, and the row's own record."""

import base64
import hashlib
import json
import os
from array import array
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from .._errors import ArgumentError, FormatError
from ._batch import Row
from ._config import recurrent_layers, text_config
from ._history import History
from ._pool import Pool

# The adapter's entry in the file's metadata, which holds JSON.
KEY = "transformers"
VERSION = 1
# How many evenly spaced numbers of each weight go into the digest.
SAMPLES = 4096
# Settings that change no key or value, beside those whose names tell.
INERT = ("architectures", "dtype", "return_dict", "transformers_version", "use_cache")


def _settings(config: Any) -> dict[str, Any]:
    every = json.loads(text_config(config).to_json_string(use_diff=False))
    return {
        name: value
        for name, value in every.items()
        if not (name in INERT or name.startswith(("_", "output_")) or name.endswith("_token_id"))
    }


def _weights_digest(decoder: Any) -> str:
    digest = hashlib.sha256()
    for weight in decoder.parameters():
        # An odd stride meets every column of a matrix, whose width is as a rule a power of two.
        sample = weight.detach().flatten()[:: weight.numel() // SAMPLES | 1]
        digest.update(sample.float().numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def save_row(
    pool: Pool, row: Row, path: str | os.PathLike[str], decoder: Any, metadata: Mapping[str, str]
) -> None:
    if KEY in metadata:
        raise ArgumentError(f"save: the metadata key {KEY!r} is the cache's own. Choose another.")
    state = {name: tensor.contiguous() for name, tensor in row.state.items()}
    record = {
        "version": VERSION,
        "config": _settings(decoder.config),
        "weights": _weights_digest(decoder),
        "tokens": row.history.recent.tolist(),
        "digested": row.history.digested,
        "digest": row.history.digest.hex(),
        "padding": row.padding,
        "state": base64.b64encode(safetensors.torch.save(state)).decode(),
    }
    pool.save(row.sequence, path, {**metadata, KEY: json.dumps(record, separators=(",", ":"))})


def load_row(pool: Pool, path: str | os.PathLike[str], decoder: Any) -> Row:
    sequence, metadata = pool.load(path)
    try:
        row = Row(sequence)
        if cause := _fill(row, metadata, decoder):
            raise FormatError(f"load: {_named(path)} {cause}. Read the text afresh.")
    except BaseException:
        sequence.free()  # or the traceback would hold its pages
        raise
    return row


def _named(source: object) -> str:
    return repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the data"


def _fill(row: Row, metadata: dict[str, str], decoder: Any) -> str | None:
    """Gives the row what the metadata says, or returns why it must not be used."""
    if KEY not in metadata:
        return "was not saved by a SinkwellCache, and does not say which model it is for"
    try:
        record = json.loads(metadata[KEY])
        if record["version"] != VERSION:
            return f"has a record of version {record['version']!r}, but {VERSION} is known"
        # A setting that only one release of transformers has is no difference.
        for name, own in _settings(decoder.config).items():
            if (saved := record["config"].get(name, own)) != own:
                return f"is from another model: its {name} is {saved!r}, and this one's {own!r}"
        if record["weights"] != _weights_digest(decoder):
            return "is from another model: the weights differ"
        digest = bytes.fromhex(record["digest"])
        row.history = History(array("q", record["tokens"]), record["digested"], digest)
        row.padding = array("q", record["padding"]).tolist()
        row.state = safetensors.torch.load(base64.b64decode(record["state"]))
        is_whole = _is_consistent(row, decoder)
    except (
        AttributeError,
        KeyError,
        OverflowError,
        RecursionError,
        SafetensorError,
        TypeError,
        ValueError,
    ):
        is_whole = False
    return None if is_whole else "has a damaged record of its tokens"


def _is_consistent(row: Row, decoder: Any) -> bool:
    history, length = row.history, row.sequence.length
    recurrent = set(recurrent_layers(decoder.config) if length else ())
    return (
        history.digested + len(history.recent) == length
        and 0 <= history.digested <= length - row.sequence.rewindable
        and row.padding == sorted({column for column in row.padding if 0 <= column < row.columns})
        and {int(name.split(".")[0]) for name in row.state} == recurrent
    )
