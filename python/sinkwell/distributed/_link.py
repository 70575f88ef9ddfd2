"""Messages from one rank to another over gloo. They hold JSON and raw numbers, never pickles."""

import atexit
import json
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._errors import StateError
from ..transformers._model.layout import DTYPE_OF, STORAGE_OF
from ._errors import ShardError

# Ranks import PyTorch before they meet, and a cold disk can hold one of them up for long.
LEAST_JOIN_SECONDS = 120


@dataclass
class Message:
    fields: dict[str, Any]
    tensor: torch.Tensor | None = None

    def encoded(self) -> list[torch.Tensor]:
        """The length of the JSON, the JSON, and any tensor. Waits for one that is on a GPU."""
        tensor = self.tensor
        form = None if tensor is None else [STORAGE_OF[tensor.dtype], list(tensor.shape)]
        # The default is for NumPy's and PyTorch's numbers, which users pass as counts.
        text = json.dumps([self.fields, form], default=lambda number: number.item())
        data = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)
        parts = [torch.tensor([len(data)], device="cpu"), data]
        return parts if tensor is None else [*parts, tensor.contiguous().cpu()]


@dataclass
class Link:
    """One end of a one-way connection. Its calls raise gloo's RuntimeError."""

    peer: int
    group: Any
    timeout: timedelta

    def send(self, encoded: list[torch.Tensor]) -> None:
        for part in encoded:
            self._wait(dist.isend(part, self.peer, self.group))

    def receive(self) -> Message:
        length = int(self._received([1], torch.int64))
        fields, form = json.loads(self._received([length], torch.uint8).numpy().tobytes())
        return Message(fields, None if form is None else self._received(form[1], DTYPE_OF[form[0]]))

    def close(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group(self.group)
        self.group = None

    def _received(self, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        self._wait(dist.irecv(tensor, self.peer, self.group))
        return tensor

    def _wait(self, work: Any) -> None:
        work.wait(self.timeout)


def connect(seconds: float) -> tuple[Link, Link]:
    """The links from the rank before this one, and to the rank after it, in a circle."""
    if not dist.is_initialized() and "WORLD_SIZE" not in os.environ:
        raise StateError(
            "Shard: this process is not one of several ranks. "
            "Start it with torchrun --nproc-per-node 2 SCRIPT."
        )
    if (dist.get_world_size() if dist.is_initialized() else int(os.environ["WORLD_SIZE"])) < 2:
        raise StateError("Shard: there is only one rank. Start more, or load the model whole.")
    patience = timedelta(seconds=max(seconds, LEAST_JOIN_SECONDS))
    try:
        groups = _neighbour_groups(patience)
    except RuntimeError as error:
        raise ShardError(
            f"the ranks did not all connect ({str(error).splitlines()[0]}). Check that each has "
            "started, and set GLOO_SOCKET_IFNAME to the interface that reaches the other hosts.",
            lost=True,
        ) from error
    rank, size, timeout = dist.get_rank(), len(groups), timedelta(seconds=seconds)
    before, after = (rank - 1) % size, (rank + 1) % size
    return Link(before, groups[before], timeout), Link(after, groups[rank], timeout)


def _neighbour_groups(patience: timedelta) -> list[Any]:
    """A group for each link, because gloo closes a whole group when one of its calls times out."""
    if not dist.is_initialized():
        dist.init_process_group("gloo", timeout=patience)
        # Not sooner: a second default group would find the first one's addresses in the store.
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    # Silence must not be counted against a rank that has yet to get here.
    everyone: Any = dist.new_group(timeout=patience, backend="gloo")
    size = dist.get_world_size()
    groups = [
        dist.new_group([rank, (rank + 1) % size], timeout=patience, backend="gloo")
        for rank in range(size)
    ]
    dist.barrier(everyone)
    dist.destroy_process_group(everyone)
    return groups
