"""The random tensors that every contender is given, and the result that it must get."""

import math

import torch
from torch import Tensor

from ..workloads import Workload

# The queries whose scores are held at once.
REFERENCE_ROWS = 1024


class Inputs:
    """Unit normal bf16, as [sequences, tokens, heads, dim]. The keys include the new tokens."""

    def __init__(self, work: Workload, device: str) -> None:
        generator = torch.Generator(device).manual_seed(0)

        def normal(tokens: int, heads: int) -> Tensor:
            shape = (len(work.keys), tokens, heads, work.head_dim)
            return torch.randn(shape, generator=generator, dtype=torch.bfloat16, device=device)

        self.work = work
        self.held = work.keys[0] - work.queries
        self.query = normal(work.queries, work.heads)
        self.key, self.value = (normal(work.keys[0], work.kv_heads) for _ in range(2))
        self.sinks = None
        if work.sinks:
            # About as heavy as all the keys, so that ignoring them shows. They are exact in bf16.
            logits = torch.linspace(-1, 1, work.heads, device=device) + math.log(work.keys[0])
            self.sinks = logits.bfloat16().float()
        self._expected = torch.stack([self._attend(index) for index in range(len(work.keys))])

    def difference(self, outputs: list[Tensor]) -> float:
        """The largest relative L2 distance from plain attention in float32. NaN if one has any."""
        distances = [(out.reshape(self.query.shape) - self._expected).norm() for out in outputs]
        return float(torch.stack(distances).max() / self._expected.norm())

    def _attend(self, sequence: int) -> Tensor:
        work = self.work
        key, value = self.key[sequence].float(), self.value[sequence].float()
        positions = torch.arange(len(key), device=key.device)
        groups = self.query[sequence].float().unflatten(1, (work.kv_heads, -1))
        parts = []
        for query, own in zip(
            groups.split(REFERENCE_ROWS), positions[self.held :].split(REFERENCE_ROWS), strict=True
        ):
            scores = torch.einsum("ikgd,jkd->kgij", query * work.head_dim**-0.5, key)
            weights = scores.masked_fill_(positions > own[:, None], -torch.inf).softmax(-1)
            if self.sinks is not None:
                sinks = self.sinks.view(work.kv_heads, -1, 1, 1)
                weights *= (scores.logsumexp(-1, keepdim=True) - sinks).sigmoid()
            parts.append(torch.einsum("kgij,jkd->ikgd", weights, value).flatten(1, 2))
        return torch.cat(parts)
