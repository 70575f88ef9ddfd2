"""Feeds a long text through the model a chunk at a time, with a progress bar."""

from collections.abc import Iterator

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ...transformers import SinkwellCache
from ...transformers._planning import without_head
from .model import Model

CHUNK = 512
# Chunks overlap across ranks only within one call. Hidden states are small enough to bring several
# chunks for each rank, and logits are not.
CHUNKS_PER_RANK = 4


def _piece_length(model: Model, logits: bool) -> int:
    chunks = len(model.ranges) * (1 if logits else CHUNKS_PER_RANK) or 1
    return chunks * max(CHUNK, model.max_forward)


def read(
    model: Model, cache: SinkwellCache, ids: torch.Tensor, label: str, *, logits: bool
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yields each chunk's place in `ids`, and its logits or else its hidden states."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    network = model.network if logits else without_head(model.network)
    length = _piece_length(model, logits)
    with Progress(*columns, console=console, disable=len(ids) <= CHUNK) as progress:
        task = progress.add_task(label, total=len(ids))
        for start in range(0, len(ids), length):
            chunk = slice(start, min(start + length, len(ids)))
            with torch.inference_mode():
                output = network(input_ids=ids[None, chunk], cache=cache)
            # Or the bar, and any clock, would run ahead of a GPU's work.
            torch.get_device_module(output[0].device).synchronize(output[0].device)
            progress.update(task, completed=chunk.stop)
            yield chunk, output[0][0]


def read_all(model: Model, cache: SinkwellCache, ids: torch.Tensor, label: str) -> None:
    for _ in read(model, cache, ids, label, logits=False):
        pass
