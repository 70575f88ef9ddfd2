"""Measures the loss at each token of a text."""

from dataclasses import dataclass

import torch

from ...transformers import SinkwellCache
from ..shared.model import Model
from ..shared.reading import read


@dataclass
class Reading:
    """How well a text was predicted, and in how much memory."""

    label: str
    # For each token after the first, in nats.
    losses: torch.Tensor
    # After each chunk: the tokens read, and the cache's bytes.
    memory: list[tuple[int, int]]

    def perplexity(self, tokens: slice = slice(None)) -> float:
        return float(self.losses[tokens].double().mean().exp())

    @property
    def peak_bytes(self) -> int:
        return max(size for _, size in self.memory)


def score(model: Model, cache: SinkwellCache, ids: torch.Tensor, label: str) -> Reading:
    """Reads all of `ids` but the last, which is only predicted."""
    reading = Reading(label, torch.empty(len(ids) - 1), [])
    for chunk, logits in read(model, cache, ids[:-1], label, logits=True):
        targets = ids[1:][chunk].to(logits.device)
        losses = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
        reading.losses[chunk] = losses.cpu()
        reading.memory.append((chunk.stop, cache.bytes_in_use))
    return reading
