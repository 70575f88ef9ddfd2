"""Names a model's function so that another process, or another machine, knows it."""

import hashlib
import json
import secrets
from typing import Any

import torch

from ..._core import checksum
from .function import Function, function_of
from .weights import tensors_of, weights_of

# A weight on a GPU comes to the host in pieces of so many numbers.
PIECE = 1 << 24
MOST_KNOWN = 1024


class Identities:
    """A function's digests are of samples, and its `key` of addresses. This reads every weight."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._known: dict[str, str] = {}

    def of(self, function: Function) -> str:
        if (identity := self._known.get(key := function.key)) is None:
            if len(self._known) >= MOST_KNOWN:
                self._known.clear()
            identity = self._known[key] = self._work_out(function)
        return identity

    def _work_out(self, function: Function) -> str:
        weights = weights_of(self._decoder)
        if weights.has_dropout or function.key != function_of(self._decoder).key:
            return secrets.token_hex(32)  # Nobody else computes this, or its weights are gone.
        facts = [function.config, function.weights, function.adapters, function.buffers]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        for weight in tensors_of(
            [*weights.base, *weights.stored, *weights.computed, *weights.of_adapters]
        ):
            pieces = weight.flatten().split(PIECE)
            sums = [
                checksum(piece.cpu().contiguous().view(torch.uint8).numpy().data)
                for piece in pieces
            ]
            digest.update(json.dumps([str(weight.dtype), weight.shape, sums]).encode())
        return digest.hexdigest()
