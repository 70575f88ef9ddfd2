"""What a contender on a GPU hands over to be checked and timed."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..._gpu import Gpu


@dataclass(frozen=True)
class Runner:
    # Queues one step of all the layers.
    call: Callable[[], object]
    # Where each layer's result goes, in the order [sequences, tokens, heads, dim].
    outputs: Callable[[], list[Tensor]]
    # Takes back the tokens that calls have appended.
    restore: Callable[[], object] = lambda: None
    # Holds the tensors that a graph reads, which the graph itself does not.
    kept: object = None


def repeatable(gpu: Gpu, attend: Callable[[], list[Tensor]]) -> Runner:
    """In a graph where there are any, which leaves out the host's time as a server does."""
    outputs: list[Tensor] = []

    def call() -> None:
        outputs[:] = attend()

    call()  # Kernels are chosen, compiled and loaded outside the capture.
    return Runner(gpu.capture(call) if gpu.has_graphs else call, outputs.copy, kept=attend)
