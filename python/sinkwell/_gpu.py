"""All that `sinkwell check` and `sinkwell bench` ask of torch.cuda."""

import gc
from collections.abc import Callable

from ._core import Cache, info
from ._errors import DeviceError
from ._extras import require_extra
from ._layer import Layer


class Gpu:
    """A CUDA device that both sinkwell and PyTorch can use. It becomes the current one.

    Attributes:
        name: As `Cache` takes it.
        tensors: As PyTorch takes it.
    """

    def __init__(self, name: str) -> None:
        # The library's own refusal says whether the build, the driver or the device is missing.
        Cache([Layer(1, 128)], device=name)
        require_extra(f"--device {name}", "torch", ["torch"])
        import torch

        self._cuda = torch.cuda
        index = int(name.partition(":")[2] or 0)
        if index >= (count := torch.cuda.device_count()):
            raise DeviceError(
                f"--device is {name}, but PyTorch {torch.__version__} finds {count} CUDA devices. "
                "Install a PyTorch that is built for CUDA."
            )
        torch.cuda.set_device(index)
        facts = torch.cuda.get_device_properties(index)
        self.name = self.tensors = f"cuda:{index}"
        self.processor = f"{facts.name} (sm_{facts.major}{facts.minor})"
        self.kernel = info()["cuda_kernel"]
        self.l2_bytes: int = facts.L2_cache_size

    def wait(self) -> None:
        self._cuda.synchronize()

    def release_memory(self) -> None:
        """PyTorch keeps what has been freed, in pieces that may not suit the next workload."""
        gc.collect()
        self._cuda.empty_cache()

    def seconds(self, call: Callable[[], object], times: int) -> float:
        """For that many calls, by the device's clock. It counts any wait for the host."""
        start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        call()  # so that the device is busy while the host queues the first that counts
        start.record()
        for _ in range(times):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def capture(self, call: Callable[[], object]) -> Callable[[], object]:
        """Returns what replays it. The caller must keep the tensors that it uses."""
        graph = self._cuda.CUDAGraph()
        with self._cuda.graph(graph):
            call()
        return graph.replay
