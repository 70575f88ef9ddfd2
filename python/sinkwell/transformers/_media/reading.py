"""Runs a model with towers over an input with images, and steps in at its layers of text.

Each row is read by itself, into a fork, so the cache takes all of the input or none of it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import Cache as HostCache

from ..._errors import ArgumentError
from ..._interrupts import ending_with
from .._chunks.inputs import WANTED, Inputs
from .._chunks.masks import noting_masks
from .._chunks.outputs import stacked
from .._chunks.positions import shifts_of
from .._chunks.runner import Runner
from .._chunks.views import layer_views
from .._model.placement import execution_device
from .._model.transfers import moved
from .._takeover import Runs
from .._text.align import Text, keep_what_serves
from .._text.batch import Batch
from .arguments import new_types
from .merged import Merged

# Given the forward of the layers of text, and the rows, it returns their output.
Reader = Callable[[Callable[..., Any], list[Inputs]], Any]


class _StandIn(HostCache, Runs):
    """The model's cache. It looks empty, so the model takes the input as a whole."""

    def __init__(self, layers: int, run: Callable[[Any, dict[str, Any]], Any]) -> None:
        super().__init__(layers=layer_views(layers, lambda: 0))
        self._reader = run

    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        return self._reader(forward, arguments)


def through_towers(
    decoder: Any,
    forward: Callable[..., Any],
    arguments: dict[str, Any],
    text: Inputs,
    runner: Runner,
    batch: Batch,
    read: Reader,
) -> Any:
    """`text` has been checked, and `forward` is the decoder's own."""
    entry, offsets = runner.placement.entry, None
    call = {
        name: v
        for name, v in arguments.items()
        if name not in (WANTED, "logits_to_keep", "cache_position")
    }
    call |= new_types(call)
    call["attention_mask"] = moved(text.is_token.long(), entry)
    positions = moved(text.positions.for_model, entry)
    call["position_ids"] = positions.permute(2, 0, 1) if positions.ndim == 3 else positions
    if runner.intake.has_axes and positions.ndim == 2:
        call["position_ids"], offsets = None, batch.lengths(len(positions)) + shifts_of(batch)

    def step_in(layers: Callable[..., Any], given: dict[str, Any]) -> Any:
        embed = partial(_embedded, decoder.get_input_embeddings())
        return read(layers, Merged(text, given, runner, embed, offsets).rows())

    call |= {runner.cache_argument: _StandIn(len(runner.layers), step_in)}
    call |= {"use_cache": True, "return_dict": True}

    def run() -> Any:
        torch.set_grad_enabled(False)
        return noting_masks(runner.config, partial(forward, **call))

    restore = partial(torch.set_grad_enabled, torch.is_grad_enabled())
    return keeping_deltas(decoder, partial(ending_with, restore, run))


def keeping_deltas(decoder: Any, call: Callable[[], Any]) -> Any:
    """Qwen keeps the shift of its last image in the model, where a stock cache's loop needs it."""
    own = {name: value for name, value in vars(decoder).items() if name == "rope_deltas"}
    return ending_with(partial(vars(decoder).update, own), call)


class _MergedError(Exception):
    """Leaves the model's forward before its layers, with their input."""


def merged_rows(*call: Any) -> list[Inputs]:
    """With the arguments of `through_towers` but the last, what that would give it."""

    def leave(_: object, rows: list[Inputs]) -> None:
        raise _MergedError(rows)

    try:
        through_towers(*call, leave)  # type: ignore[call-arg]
    except _MergedError as merged:
        return list(merged.args[0])
    raise ArgumentError("SinkwellCache: this model did not hand the input to its layers of text.")


def _embedded(embedding: Any, ids: torch.Tensor) -> torch.Tensor:
    """The id that holds an image's place may have no embedding."""
    device = execution_device(embedding) or embedding.weight.device
    embedded: torch.Tensor = embedding(ids.clamp(0, embedding.num_embeddings - 1).to(device))
    return embedded


def read_rows(
    runner: Runner,
    batch: Batch,
    earlier: Batch | None,
    forward: Callable[..., Any],
    rows: list[Inputs],
) -> Any:
    """If the input is a whole text, `earlier` has rows that may share its beginning."""
    longest, most = (
        max((len(s) for row in rows for s in row.spans), default=0),
        batch.pool.limits["max_forward"],
    )
    if longest > most:
        raise ArgumentError(
            f"SinkwellCache: the {longest:,} tokens of an image see each other, so they need one "
            f"chunk, but max_forward is {most:,}. Give max_forward={longest} or more."
        )
    texts = [Text(row.marked["input_ids"], row.is_token, row.wanted) for row in rows]
    whole = Text(torch.cat([t.marks for t in texts]), torch.cat([t.is_token for t in texts]))
    repeats = 1 if batch.columns else whole.repeats()
    outputs, done = [], []
    for index in range(0, len(rows), repeats):
        inputs, own = rows[index], batch.select([index] if batch.columns else [])
        if earlier is not None:
            own = _resumed(earlier, texts[index], inputs.spans)
            inputs = _from_column(inputs, own.columns)
        outputs.append(runner.run(forward, inputs, own, repeats))
        done += own.select([0] * repeats).rows
    batch.rows = done
    return stacked(outputs)


def _resumed(earlier: Batch, text: Text, spans: list[range]) -> Batch:
    own = earlier.select(range(len(earlier.rows)))
    keep_what_serves(own, text, None)
    for span in spans:
        if span.start < own.columns < span.stop:
            with suppress(ArgumentError):
                own.truncate(span.start)
            if own.columns != span.start or not own.columns:
                own.clear()
    return own


def _from_column(inputs: Inputs, first: int) -> Inputs:
    return replace(
        inputs,
        per_token={name: tensor[:, first:] for name, tensor in inputs.per_token.items()},
        marked={name: tensor[:, first:] for name, tensor in inputs.marked.items()},
        positions=inputs.positions[:, first:],
        is_token=inputs.is_token[:, first:],
        spans=[range(s.start - first, s.stop - first) for s in inputs.spans if s.start >= first],
    )
