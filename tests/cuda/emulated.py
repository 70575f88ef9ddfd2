"""With SINKWELL_EMULATED_CORE, importing this has sinkwell use the emulated back end."""

import ctypes
import importlib.util
import os
import sys
from contextlib import contextmanager
from unittest import mock

CORE = os.environ.get("SINKWELL_EMULATED_CORE")
if CORE:
    os.environ["SINKWELL_EMULATE_IN_HOST_MEMORY"] = "1"
    spec = importlib.util.spec_from_file_location("sinkwell._core", CORE)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


@contextmanager
def captured():
    """As `torch.cuda.graph`. It gives a function that launches the graph."""
    import torch

    if not CORE:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield graph.replay
        return
    runtime, stream, graph = ctypes.CDLL(CORE), ctypes.c_void_p(), ctypes.c_void_p()
    assert runtime.cudaStreamCreateWithFlags(ctypes.byref(stream), 0) == 0
    assert runtime.cudaStreamBeginCapture(stream, 0) == 0
    try:
        with mock.patch.object(torch.cuda.current_stream(), "cuda_stream", stream.value):
            yield lambda: runtime.cudaGraphLaunch(graph, None)
    finally:
        assert runtime.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0


@contextmanager
def gpus():
    """Simulates two under the emulation, and gives the simulation. Otherwise it gives None."""
    if not CORE:
        yield None
        return
    from simulated_gpus import SimulatedGpus

    from sinkwell import _core, _torch_gpu
    from sinkwell.transformers._text.pool import Pool

    # The emulation cannot tell whose memory a pointer is, and so cannot refuse another device's.
    devices, begin, attend = {}, Pool.step, _core.attend

    def step(pool, *arguments):
        made = begin(pool, *arguments)
        devices[id(made)] = pool._device
        return made

    def attend_there(step, layer, *arguments):
        found = {str(each.device) for each in arguments if hasattr(each, "is_cuda")}
        assert len(found) == 1, f"tensors on {found}"
        assert devices.get(id(step), *found) in found, f"tensors on {found}, pages elsewhere"
        attend(step, layer, *arguments)

    with (
        SimulatedGpus("cuda", 2).installed() as simulation,
        # PyTorch's allocator has no such GPUs, so the pages come from the emulation's own.
        mock.patch.object(_torch_gpu, "torch_memory", return_value=None),
        mock.patch.object(Pool, "step", step),
        mock.patch.object(_core, "attend", attend_there),
    ):
        yield simulation
