"""With SINKWELL_EMULATED_CORE, importing this has sinkwell use the emulated back end."""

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
def gpus():
    """Simulates two under the emulation, and gives the simulation. Otherwise it gives None."""
    if not CORE:
        yield None
        return
    from simulated_gpus import SimulatedGpus

    from sinkwell import _core, _cuda
    from sinkwell.transformers._text.pool import Pool

    # The emulation cannot tell whose memory a pointer is, and so cannot refuse another device's.
    devices, begin, attend = {}, Pool.step, _core.attend

    def step(pool, tokens):
        made = begin(pool, tokens)
        devices[id(made)] = pool._device
        return made

    def attend_there(step, layer, *arguments):
        found = {str(each.device) for each in arguments if hasattr(each, "is_cuda")}
        assert found == {devices[id(step)]}, f"tensors on {found}, pages on {devices[id(step)]}"
        attend(step, layer, *arguments)

    with (
        SimulatedGpus().installed() as simulation,
        # PyTorch's allocator has no such GPUs, so the pages come from the emulation's own.
        mock.patch.object(_cuda, "torch_memory", return_value=None, create=True),
        mock.patch.object(Pool, "step", step),
        mock.patch.object(_core, "attend", attend_there),
    ):
        yield simulation
