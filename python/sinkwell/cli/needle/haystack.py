"""Hides facts in a text."""

import random
from dataclasses import dataclass

import torch

from ..._errors import ArgumentError
from ..shared.tokens import Tokeniser

# No two share a word. With sentences that are more alike, a small model mixes the numbers up even
# under full attention, and that hides what the cache forgets.
SUBJECTS = (
    *("falcon locker", "harbour ticket", "violet account", "copper badge", "lantern parcel"),
    *("meadow permit", "anchor invoice", "saddle licence", "glacier docket", "orchard voucher"),
    *("compass serial", "walnut order", "beacon claim", "tiger receipt", "marble policy"),
    *("canyon patent", "violin route", "pepper engine", "comet member", "dolphin record"),
)


@dataclass(frozen=True)
class Fact:
    """Its sentence is its question and then its answer."""

    question: torch.Tensor
    answer: torch.Tensor
    ending: torch.Tensor

    @property
    def sentence(self) -> torch.Tensor:
        return torch.cat([self.question, self.answer, self.ending])


@dataclass(frozen=True)
class Haystack:
    ids: torch.Tensor
    # In the order in which the text has them.
    facts: list[Fact]


def _fact(tokeniser: Tokeniser, subject: str, code: int) -> Fact:
    question = f"\nThe {subject} number is"
    texts = question, f"{question} {code}", f"{question} {code}.\n"
    asked, answered, whole = (tokeniser.ids(text, start_token=False) for text in texts)
    start, end = (int((x == whole[: len(x)]).cumprod(0).sum()) for x in (asked, answered))
    return Fact(whole[:start], whole[start:end], whole[end:])


def haystack(
    tokeniser: Tokeniser, filler: torch.Tensor, length: int, depths: int, seed: str
) -> Haystack:
    """With room in `length` for any question and its answer. `filler` is repeated if need be."""
    dice = random.Random(seed)
    subjects = dice.sample(SUBJECTS, depths)
    facts = [_fact(tokeniser, each, dice.randrange(10_000, 100_000)) for each in subjects]
    opening = tokeniser.ids("")
    sizes = [len(fact.sentence) for fact in facts]
    room = length - len(opening) - sum(sizes) - max(sizes)
    if room < depths:
        raise ArgumentError(
            f"{depths} facts do not fit in {length:,} tokens. Lower --depths, or raise --lengths."
        )
    first = dice.randrange(max(1, len(filler) - room))
    text = filler[torch.arange(first, first + room) % len(filler)]
    parts = text.tensor_split([int(room * (i + dice.random()) / depths) for i in range(depths)])
    pieces = [opening, parts[0]]
    for fact, part in zip(facts, parts[1:], strict=True):
        pieces += [fact.sentence, part]
    return Haystack(torch.cat(pieces), facts)
