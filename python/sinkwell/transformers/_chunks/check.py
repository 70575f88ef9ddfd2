"""Compares a model that no test covers with its own eager attention, on a short text."""

import weakref
from functools import partial
from typing import Any

import torch

from ..._errors import ArgumentError, Error
from .._context import with_attention
from .._model.config import own_layers, text_config
from .._model.transfers import CPU
from .._text.batch import Batch
from .._text.choice import new_pool
from .inputs import checked_inputs
from .runner import Runner

# A first chunk, a single token, and a chunk that continues.
PIECES = (9, 1, 6)
# Relative error of a token's hidden state, which rounding alone stays well below.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}

_passed: "weakref.WeakSet[Any]" = weakref.WeakSet()


def check_once(decoder: Any, forward: Any) -> None:
    """Refuses a decoder that gives other results here. `forward` is its own."""
    if decoder in _passed:
        return
    refusal = f"SinkwellCache: this {decoder.config.model_type} cannot run on sinkwell's attention"
    try:
        error, tolerance = _trial(decoder, forward)
    except Error as cause:
        raise ArgumentError(f"{refusal}. {cause}") from None
    except Exception as cause:  # the model's own code may fail in any way
        raise ArgumentError(f"{refusal}: a trial raised {cause!r}.") from cause
    if not error <= tolerance:
        raise ArgumentError(
            f"{refusal}: on a trial text, its hidden states differ by {error:.1%} from those "
            "of eager attention."
        )
    _passed.add(decoder)


@torch.no_grad()
def _trial(decoder: Any, forward: Any) -> tuple[float, float]:
    """The error, and the most that rounding explains."""
    layers = own_layers(decoder.config, "f32")
    runner = Runner(decoder, layers)
    vocabulary = text_config(decoder.config).vocab_size
    generator = torch.Generator(CPU).manual_seed(0)
    ids = torch.randint(vocabulary // 2, (1, sum(PIECES)), generator=generator, device=CPU)
    ids = ids.to(runner.placement.entry)
    plain = partial(forward, input_ids=ids, use_cache=False, return_dict=True)
    expected = with_attention(text_config(decoder.config), "eager", plain)

    limits = {"max_forward": max(PIECES), "rewind": 0, "max_bytes": None}
    batch = Batch(new_pool(None, layers, runner.placement.layers, **limits), packs=False)
    found = []
    for piece in ids.split(PIECES, 1):
        inputs = checked_inputs({"input_ids": piece}, decoder.config, batch)
        found.append(runner.run(forward, inputs, batch).last_hidden_state)
    states = expected.last_hidden_state.float()
    errors = (torch.cat(found, 1) - states).norm(dim=-1) / states.norm(dim=-1).clamp(min=1e-30)
    precision = decoder.dtype
    if precision == torch.float32 and runner.placement.has_gpu:
        precision = torch.float16  # which has as many digits as the TF32 that a GPU may multiply in
    # In half precision, rounding may send a few tokens to another expert.
    error = errors.max() if precision == torch.float32 else errors.quantile(0.75)
    return float(error), TOLERANCES[precision]
