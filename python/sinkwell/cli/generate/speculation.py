"""Where `sinkwell generate` gets its drafts, and how many of them it keeps."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..._errors import ArgumentError
from ...transformers import SinkwellAssistant
from ...transformers._planning import STORAGE_OF, why_not_streaming
from ..shared.model import Model, Policy, load_model
from . import DEFAULT_DRAFT_TOKENS


def draft_tokens(args: argparse.Namespace) -> int:
    """The most drafts at a time, or 0 without speculation."""
    if args.lookup or args.draft is not None:
        return args.draft_tokens or DEFAULT_DRAFT_TOKENS
    if args.draft_tokens:
        raise ArgumentError("--draft-tokens needs --draft or --lookup.")
    return 0


def load_draft(name: str, target: Model, policy: Policy) -> Model:
    network = target.network
    draft = load_model(name, STORAGE_OF[network.dtype], target.storage, network.device)
    if draft.tokenizer.get_vocab() != target.tokenizer.get_vocab():
        raise ArgumentError(
            f"the draft model {name} has another tokenizer than --model. "
            "Use one of the same family, or --lookup."
        )
    if policy.streaming and (obstacle := why_not_streaming(draft.network.base_model)):
        raise ArgumentError(
            f"the draft model cannot stream: {obstacle}. Add --no-streaming, or use another."
        )
    # Models of one family pad the same vocabulary to different sizes, which transformers refuses.
    if (size := target.network.config.vocab_size) != draft.network.config.vocab_size:
        draft.network.resize_token_embeddings(size, mean_resizing=False)
    return draft


def new_assistant(draft: Model, policy: Policy, drafts: int) -> SinkwellAssistant:
    """It keeps what the target's cache keeps, or less if its own windows are narrower."""
    if policy.window is not None:
        policy = replace(policy, window=draft.fit_window(policy.window))
    draft.network.generation_config.num_assistant_tokens = drafts
    return SinkwellAssistant(draft.network, **draft.cache_options(policy, drafts))


@dataclass
class Tally:
    forwards: int = 0
    drafts: int = 0

    def accepted(self, written: int) -> int:
        # Each forward yields one token of the model's own, after the drafts that it accepts.
        return written - self.forwards

    def summary(self, written: int) -> str:
        accepted = self.accepted(written)
        rate = f" ({accepted / self.drafts:.0%})" if self.drafts else ""
        return (
            f"accepted {accepted:,} of {self.drafts:,} drafts{rate}, "
            f"{written / self.forwards:.2f} tokens per forward"
        )


@contextmanager
def tallied(model: Model) -> Iterator[Tally]:
    """Counts the forwards that `generate` makes meanwhile, and the drafts in them."""
    tally = Tally()

    def count(network: object, args: object, kwargs: dict[str, Any]) -> None:
        tally.forwards += 1
        tally.drafts += kwargs["logits_to_keep"] - 1

    with model.network.register_forward_pre_hook(count, with_kwargs=True):
        yield tally
