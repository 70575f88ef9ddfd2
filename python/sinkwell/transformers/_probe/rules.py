"""Finds the rule behind a mask. A mask is a function, so a window of any width shows at once."""

from bisect import bisect_left
from dataclasses import replace
from itertools import product

import torch

from ..._errors import ArgumentError
from ..._layer import Layer, mask
from .._chunks.masks import Mask
from .._model.transfers import CPU

FARTHEST = 2**32


def rule_of(noted: Mask) -> dict[str, int]:
    """The fields of a `Layer` that sees the same."""
    if noted.sees(0, 1):
        raise ArgumentError("Its tokens see later ones, so it has no use for a cache.")
    reach = FARTHEST
    rules: list[dict[str, int]] = [{}]
    if not noted.sees(FARTHEST, 0):
        reach = bisect_left(range(FARTHEST), True, key=lambda query: not noted.sees(query, 0))
        rules = [{"window": reach}, {"chunk": reach}] if reach else []
    around = (times * reach + shift for times, shift in product((0, 1, 2, 7), range(-3, 4)))
    places = torch.tensor(
        [*(place for place in around if place >= 0), *(2**n for n in range(32))], device=CPU
    )
    seen = noted.sees(places[:, None], places)
    for rule in rules:
        if torch.equal(seen, mask(replace(Layer(1, 1), **rule), places, places)):  # type: ignore[arg-type]
            return rule
    raise ArgumentError("Its mask is neither causal, nor a sliding window, nor in chunks.")
