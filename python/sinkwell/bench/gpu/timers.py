"""Timers by a GPU's clock and by its host's, and the probes of its bandwidth."""

import math
import time
from collections.abc import Callable

import torch

from ..._gpu import Gpu
from ..timing import Timer
from .runner import Runner

# As many as a page holds, so that a sample has its share of steps that need new pages.
HOST_STEPS = 64


class DeviceTimer(Timer):
    """Seconds on the device for a call, in a queue that the host keeps as full as it can."""

    def __init__(self, gpu: Gpu, runner: Runner) -> None:
        self._gpu = gpu
        super().__init__(lambda: (runner.call(), runner.restore()))

    def _mean_over(self, seconds: float) -> float:
        calls = math.ceil(seconds / self.latest) if seconds else 1
        return self._gpu.seconds(self._call, calls) / calls


class HostTimer(Timer):
    """Seconds until a call returns. Each finds the device idle, so a full queue never holds it."""

    def __init__(self, gpu: Gpu, runner: Runner) -> None:
        self._gpu, self._restore = gpu, runner.restore
        super().__init__(runner.call)

    def _mean_over(self, seconds: float) -> float:
        total = 0.0
        for _ in range(HOST_STEPS):
            self._gpu.wait()
            start = time.perf_counter()
            self._call()
            total += time.perf_counter() - start
        self._restore()
        return total / HOST_STEPS


def bandwidth_probes(gpu: Gpu, size: int) -> dict[str, tuple[int, Timer]]:
    """Ways to move random data, each with the bytes that a call reads and writes."""
    source = torch.rand(size // 4, device=gpu.tensors)
    target = torch.empty_like(source)
    calls: dict[str, tuple[int, Callable[[], object]]] = {
        "sum": (source.nbytes, source.sum),
        "copy": (2 * source.nbytes, lambda: target.copy_(source)),
    }
    return {
        name: (moved, DeviceTimer(gpu, Runner(call, list))) for name, (moved, call) in calls.items()
    }
