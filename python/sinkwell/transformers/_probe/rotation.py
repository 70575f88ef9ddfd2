"""Finds the `Rope` of each layer, by comparing its queries and keys with and without rotation."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from ..._layer import Rope
from .._model.rope import FREQUENCIES, rotaries_of
from .._model.transfers import CPU
from .watch import Sighting, Watch

# Half precision rounds a rotated vector by less than 1%. A wrong rotation errs by more than 10%.
TOLERANCE = 0.03


def agree(one: torch.Tensor, other: torch.Tensor) -> bool:
    return _error(one, other) < TOLERANCE


def same_sightings(seen: Watch) -> bool:
    """Whether every position has the same as the first."""
    layers = seen.layers.values()
    return all(agree(t, t[:1]) for each in layers for t in (each.query, each.key, each.value))


def ropes_of(
    decoder: Any, positions: list[int], rotated: Watch, plain: Watch
) -> dict[int, Rope | None] | None:
    """None if a layer does what no `Rope` does."""
    candidates = [None, *dict.fromkeys(_candidates(decoder))]
    places = torch.tensor(positions, dtype=torch.float32, device=CPU)
    found = {}
    for index, seen in rotated.layers.items():
        errors = [_misfit(rope, places, plain.layers[index], seen) for rope in candidates]
        if not (min(errors) < TOLERANCE and agree(seen.value, plain.layers[index].value)):
            return None
        found[index] = candidates[errors.index(min(errors))]
    return found


def _candidates(decoder: Any) -> Iterator[Rope]:
    """The model's own numbers, which are more exact than any that could be measured."""
    for rotary in rotaries_of(decoder):
        for name, frequencies in rotary._buffers.items():
            if name.endswith(FREQUENCIES) and frequencies is not None and frequencies.ndim == 1:
                scaling = name.removesuffix(FREQUENCIES) + "attention_scaling"
                for interleaved, direction in product((False, True), (1, -1)):
                    yield Rope(
                        frequencies=direction * frequencies.cpu(),
                        magnitude=getattr(rotary, scaling, 1.0),
                        interleaved=interleaved,
                    )


def _misfit(rope: Rope | None, places: torch.Tensor, plain: Sighting, seen: Sighting) -> float:
    if rope and 2 * len(rope.frequencies or ()) > plain.key.shape[3]:
        return torch.inf
    pairs = ((plain.query, seen.query), (plain.key, seen.key))
    return max(_error(_rotated(rope, places, before), after) for before, after in pairs)


def _rotated(rope: Rope | None, places: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    if rope is None:
        return vectors
    frequencies = torch.tensor(rope.frequencies, dtype=torch.float32, device=CPU)
    angles, pairs = places[:, None, None, None] * frequencies, len(frequencies)
    cos, sin = rope.magnitude * angles.cos(), rope.magnitude * angles.sin()
    first, second = slice(pairs), slice(pairs, 2 * pairs)
    if rope.interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    out = vectors.to(CPU, torch.float32, copy=True)
    x, y = out[..., first], out[..., second]
    out[..., first], out[..., second] = x * cos - y * sin, y * cos + x * sin
    return out


def _error(one: torch.Tensor, other: torch.Tensor) -> float:
    """The largest of any position."""
    one, other = (each.to(CPU, torch.float32).flatten(1) for each in (one, other))
    errors = (one - other).norm(dim=1) / other.norm(dim=1).clamp(min=1e-30)
    return float(errors.nan_to_num(torch.inf).max())
