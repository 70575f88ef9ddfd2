"""Feeds a text to anything that maps (input_ids, cache_position) to logits."""

from itertools import cycle

import torch

from sinkwell.transformers import SinkwellCache

MAX_FORWARD = 16


def chunks(tokens):
    """Ranges of mixed lengths that cover the tokens."""
    first, lengths = 0, cycle((MAX_FORWARD, 1, 1, 7, 2, 15))
    while first < tokens:
        yield (chunk := range(first, min(first + next(lengths), tokens)))
        first = chunk.stop


def logits_of(forward, ids):
    return torch.cat(
        [forward(ids[:, chunk], torch.tensor(chunk)) for chunk in chunks(ids.shape[1])], 1
    )


def transformers_logits(model, ids, **options):
    return model(ids, cache=SinkwellCache(model, **options)).logits
