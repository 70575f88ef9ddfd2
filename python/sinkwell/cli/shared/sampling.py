"""How the next token is chosen."""

import argparse
from dataclasses import dataclass
from typing import Any

import torch

from transformers import TemperatureLogitsWarper, TopPLogitsWarper

from ..._errors import ArgumentError


@dataclass(frozen=True)
class Sampling:
    # 0 is greedy.
    temperature: float = 0.0
    top_p: float = 1.0

    def options(self) -> dict[str, Any]:
        """As the arguments of `generate`."""
        if not self.temperature:
            return {"do_sample": False}
        return {"do_sample": True, "temperature": self.temperature, "top_p": self.top_p, "top_k": 0}

    def choose(self, logits: torch.Tensor) -> int:
        if not self.temperature:
            return int(logits.argmax())
        scores: Any = logits[None].float()
        history: Any = None  # which neither of these looks at
        scores = TemperatureLogitsWarper(self.temperature)(history, scores)
        if self.top_p < 1:
            scores = TopPLogitsWarper(self.top_p)(history, scores)
        return int(torch.multinomial(scores.softmax(-1), 1))


def sampling_from_flags(args: argparse.Namespace) -> Sampling:
    """Also seeds PyTorch."""
    if args.temperature == 0 or (args.temperature is None and args.top_p is None):
        if args.top_p is not None:
            raise ArgumentError("--top-p needs a --temperature above 0.")
        if args.seed is not None:
            raise ArgumentError("--seed needs a --temperature above 0, or --top-p.")
        return Sampling()
    if args.seed is None:
        torch.seed()
    else:
        torch.manual_seed(args.seed)
    temperature = max(args.temperature or 1.0, 1e-6)  # any lower, and the logits overflow
    return Sampling(temperature, 1.0 if args.top_p is None else args.top_p)
