"""Refuses ranks that were not started alike."""

import hashlib
import json
import reprlib
from pathlib import Path
from typing import Any

from safetensors import safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import cached_file

from .._errors import ArgumentError
from ._circle import Circle

SAMPLED_VALUES = 256
# Entries of a config that say where it came from.
PROVENANCE = ("_name_or_path", "transformers_version")


def require_agreement(circle: Circle, facts: dict[str, Any]) -> None:
    """Raises on every rank if two give different values for one name."""
    gathered = circle.gather(facts)
    for rank, theirs in enumerate(gathered):
        for name, value in gathered[0].items():
            if theirs.get(name, value) != value:
                raise ArgumentError(
                    f"the ranks differ in {name}: rank 0 has {reprlib.repr(value)}, and "
                    f"rank {rank} has {reprlib.repr(theirs[name])}. Start them all alike."
                )


def model_facts(name: str, config: Any) -> dict[str, Any]:
    entries = {"model_type": config.model_type, **config.to_dict()}
    facts = {f"the model's {key}": value for key, value in entries.items() if key not in PROVENANCE}
    return facts | {"the model's weights": _fingerprint(name)}


def _fingerprint(name: str) -> str:
    """Of the first few values of each tensor, which tell a fine-tuned model from its base."""
    samples = {}
    for path in _weight_files(name):
        with safe_open(path, framework="pt") as file:
            for key in file.keys():  # noqa: SIM118
                tensor = file.get_slice(key)
                if axes := len(tensor.get_shape()):
                    start = (*[0] * (axes - 1), slice(min(SAMPLED_VALUES, tensor.get_shape()[-1])))
                    samples[key] = tensor[start].float().numpy().tobytes()
    return hashlib.sha256(b"".join(samples[key] for key in sorted(samples))).hexdigest()[:16]


def _weight_files(name: str) -> list[str]:
    def find(file: str) -> str:
        found = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
        return found or ""

    if single := find(SAFE_WEIGHTS_NAME):
        return [single]
    files = [SAFE_WEIGHTS_NAME]
    if index := find(SAFE_WEIGHTS_INDEX_NAME):
        files = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values()))
    for file in files:
        if not find(file):
            raise ArgumentError(f"cannot split the model {name}: it has no {file}.")
    return [find(file) for file in files]
