"""Asks for each fact at the end of its text."""

import copy
from dataclasses import dataclass

import torch

from ...transformers import SinkwellCache
from ..shared.model import Model, Policy
from ..shared.reading import read, read_all
from .haystack import Fact, Haystack


@dataclass
class Findings:
    policy: Policy
    length: int
    # [texts, depths]: whether greedy decoding gives the code, and the mean loss on its tokens.
    found: torch.Tensor
    losses: torch.Tensor


def _ask(model: Model, cache: SinkwellCache, fact: Fact) -> tuple[float, float]:
    """On a fork, so that no question helps another."""
    ids = torch.cat([fact.question, fact.answer[:-1]])
    ((_, logits),) = read(model, copy.copy(cache), ids, "asking", logits=True)
    logits = logits[-len(fact.answer) :].float().cpu()
    loss = torch.nn.functional.cross_entropy(logits, fact.answer)
    return torch.equal(logits.argmax(-1), fact.answer), float(loss)


def search(model: Model, policy: Policy, length: int, haystacks: list[Haystack]) -> Findings:
    outcomes = []
    for number, each in enumerate(haystacks, 1):
        cache = model.new_cache(policy, length=length)
        read_all(model, cache, each.ids, f"{policy}, text {number} of {len(haystacks)}")
        outcomes.append([_ask(model, cache, fact) for fact in each.facts])
    return Findings(policy, length, *torch.tensor(outcomes).unbind(-1))
