"""All that `sinkwell check` and `sinkwell bench` ask of torch.cuda and torch.xpu."""

import gc
from collections.abc import Callable
from importlib.util import find_spec

from ._core import Cache, info
from ._errors import DeviceError
from ._extras import require_extra
from ._layer import Layer

# For a PyTorch that does not report an Intel GPU's. Too large a guess only costs memory.
ASSUMED_L2_BYTES = 256 << 20


def kind_and_index(name: str) -> tuple[str, int]:
    kind, _, index = name.partition(":")
    return kind, int(index or 0)


def pytorch_has(name: str) -> bool:
    if find_spec("torch") is None:
        return False
    import torch

    kind, index = kind_and_index(name)
    return bool(index < getattr(torch, kind).device_count())


class Gpu:
    """A CUDA or XPU device that both sinkwell and PyTorch can use. It becomes the current one.

    Attributes:
        name: As `Cache` takes it.
        tensors: As PyTorch takes it.
        has_graphs: Whether sinkwell's calls on it can be captured.
    """

    def __init__(self, name: str) -> None:
        # The library's own refusal says whether the build, the driver or the device is missing.
        Cache([Layer(1, 128)], device=name)
        require_extra(f"--device {name}", "torch", ["torch"])
        import torch

        kind, index = kind_and_index(name)
        self._module = getattr(torch, kind)
        if index >= (count := self._module.device_count()):
            raise DeviceError(
                f"--device is {name}, but PyTorch {torch.__version__} finds {count} "
                f"{kind.upper()} devices. Install a PyTorch that is built for {kind.upper()}."
            )
        self._module.set_device(index)
        facts = self._module.get_device_properties(index)
        self.name = self.tensors = f"{kind}:{index}"
        self.has_graphs = kind == "cuda"
        if kind == "cuda":
            self.processor = f"{facts.name} (sm_{facts.major}{facts.minor})"
            self.kernel = info()["cuda_kernel"]
            self.l2_bytes: int = facts.L2_cache_size
        else:
            self.processor = f"{facts.name} (driver {facts.driver_version})"
            self.kernel = info()["xpu_kernel"]
            self.l2_bytes = getattr(facts, "last_level_cache_size", ASSUMED_L2_BYTES)

    def wait(self) -> None:
        self._module.synchronize()

    def release_memory(self) -> None:
        """PyTorch keeps what has been freed, in pieces that may not suit the next workload."""
        gc.collect()
        self._module.empty_cache()

    def seconds(self, call: Callable[[], object], times: int) -> float:
        """For that many calls, by the device's clock. It counts any wait for the host."""
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        call()  # so that the device is busy while the host queues the first that counts
        start.record()
        for _ in range(times):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def capture(self, call: Callable[[], object]) -> Callable[[], object]:
        """Returns what replays it. The caller must keep the tensors that it uses."""
        graph = self._module.CUDAGraph()
        with self._module.graph(graph):
            call()
        replay: Callable[[], object] = graph.replay
        return replay
