"""Runs a workload on sinkwell's own cache, from Python and from C++."""

import itertools
import random

import numpy as np

from .._attention import attention
from .._core import Cache, Sequence, Tree
from . import _native
from .inputs import LARGEST_PAGE, Inputs
from .runner import Runner
from .storage import Storage

# Enough steps in one call to the C++ loop that the call itself does not show.
NATIVE_STEPS = 16
SCATTER_TOKENS = LARGEST_PAGE // 2


def _stored_history(inputs: Inputs, storage: Storage) -> Sequence:
    key, value = inputs.past_key, inputs.past_value
    cache = Cache([inputs.work.layer(storage)], rewind=len(key))
    sequence = cache.new_sequence()
    with cache.step({sequence: len(key)}) as step:
        separate = None if inputs.work.values_in_keys else value
        step.store(0, key=key, value=separate)
    return sequence


def filled_cache(inputs: Inputs, storage: Storage) -> tuple[Cache, list[list[Sequence]]]:
    """A cache with the batches to cycle through, each holding all but its new tokens."""
    work = inputs.work
    source = _stored_history(inputs, storage)
    cache = Cache([work.layer(storage)] * work.layers, rewind=work.queries)
    copies = inputs.copies(work.layers * work.visible_bytes(storage))
    batches = [[cache.new_sequence() for _ in work.keys] for _ in range(copies)]
    # The sequences of a batch grow in random order, which scatters their pages.
    piece = SCATTER_TOKENS if len(work.keys) > 1 else work.keys[0]
    held = [keys - work.queries for keys in work.keys]
    turns = [index for index, tokens in enumerate(held) for _ in range(0, tokens, piece)]
    random.Random(0).shuffle(turns)
    for batch, index in itertools.product(batches, turns):
        _native.copy_history(source, batch[index], min(piece, held[index] - batch[index].length))
    return cache, batches


def from_python(inputs: Inputs, storage: Storage) -> Runner:
    """A whole step with NumPy and `out=`, and the rewind that makes it repeatable."""
    work = inputs.work
    cache, batches = filled_cache(inputs, storage)
    tokens = Tree(work.parents) if work.parents else work.queries
    turns = itertools.cycle([dict.fromkeys(batch, tokens) for batch in batches])
    query, key, sinks = inputs.query, inputs.key, inputs.sinks
    value = None if work.values_in_keys else inputs.value
    out = np.empty((len(query), work.heads, work.value_dim), np.float32)
    layers, accepted = range(work.layers), work.accepted
    kept = len(accepted) if isinstance(accepted, tuple) else accepted or work.queries

    def call() -> None:
        batch = next(turns)
        with cache.step(batch) as step:
            for i in layers:
                attention(
                    step=step, layer=i, query=query, key=key, value=value, sinks=sinks, out=out
                )
            if accepted:
                for sequence in batch:
                    step.accept(sequence, accepted)
        for sequence in batch:
            sequence.rewind(kept)

    return Runner(call, out.copy, work.layers)


def from_cpp(inputs: Inputs, storage: Storage) -> Runner:
    """The same step on the same tensors, for one sequence that stays in the processor's cache."""
    work = inputs.work
    cache, [[sequence]] = filled_cache(inputs, storage)
    out = np.empty((work.queries, work.heads, work.value_dim), np.float32)
    tensors = inputs.query, inputs.key, inputs.value, out, inputs.sinks
    return Runner(
        lambda: _native.run_steps(cache, sequence, NATIVE_STEPS, work.layers, *tensors),
        out.copy,
        NATIVE_STEPS * work.layers,
    )
