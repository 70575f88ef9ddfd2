"""Compares one small model on a SinkwellCache with its own eager attention."""

from dataclasses import dataclass
from typing import Any

import torch

import sinkwell as sw
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._planning import profile_of

from .small_models import small_model

# Longer than every window, and than what an indexer keeps.
TOKENS = 90
PIECES = (1, 40, *[1] * 6, 40, 1, 1, 1)
PADDING = 11
# Of the largest logit.
TOLERANCE = 2e-4


class WrongError(Exception):
    """The model was accepted, and then gave other results or failed."""


@dataclass
class Verdict:
    # None if it works. Otherwise the refusal.
    refusal: str | None = None
    # None if it streams.
    why_not_streaming: str | None = None


@torch.no_grad()
def judge(model_type: str) -> Verdict:
    model = small_model(model_type)
    try:
        cache = SinkwellCache(model, max_forward=17)
    except sw.Error as error:
        return Verdict(str(error))
    ids = torch.randint(2, 90, (2, TOKENS), generator=torch.Generator().manual_seed(1))
    expected = model(ids, use_cache=False).logits
    _compare("chunks and decode", _in_pieces(model, cache, ids), expected)
    _check_padded_generate(model, ids)
    # No layer's own window is narrower than the one imposed, so this one changes nothing.
    widest = max((each.window or TOKENS for each in profile_of(model).layers if each), default=0)
    try:
        stream = SinkwellCache(model, window=widest, sink_tokens=0, max_forward=17)
    except sw.ArgumentError as error:
        return Verdict(None, str(error))
    _compare("streaming", _in_pieces(model, stream, ids), expected)
    if not profile_of(model).recurrent:  # whose state never forgets
        _check_stream_has_no_end(model, ids)
    return Verdict()


def _in_pieces(model: Any, cache: SinkwellCache, ids: torch.Tensor) -> torch.Tensor:
    return torch.cat([model(part, cache=cache).logits for part in ids.split(PIECES, 1)], 1)


def _check_padded_generate(model: Any, ids: torch.Tensor) -> None:
    """The row with padding must go on as stock does with that row alone, and without a cache."""
    call = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1}
    call |= {"output_logits": True, "return_dict_in_generate": True}
    mask = torch.ones_like(ids[:, :30])
    mask[0, :PADDING] = 0
    found = model.generate(ids[:, :30], attention_mask=mask, cache=SinkwellCache(model), **call)
    alone = ids[:1, PADDING:30]
    stock = model.generate(alone, attention_mask=torch.ones_like(alone), use_cache=False, **call)
    _compare("generate", torch.stack(found.logits)[:, :1], torch.stack(stock.logits))


def _check_stream_has_no_end(model: Any, ids: torch.Tensor) -> None:
    """Far past the context, a text that repeats must give the logits that it gave before."""
    cache = SinkwellCache(model, window=5, sink_tokens=2)
    logits = model(ids[:1].repeat(1, 8), cache=cache).logits
    _compare("a long stream", logits[:, -10:], logits[:, 4 * TOKENS - 10 : 4 * TOKENS], 50)


def _compare(what: str, found: torch.Tensor, expected: torch.Tensor, slack: float = 1) -> None:
    error = float((found - expected).abs().max() / expected.abs().max())
    if not error <= slack * TOLERANCE:
        raise WrongError(f"{what}: the logits differ by {error:.2g} of the largest.")
