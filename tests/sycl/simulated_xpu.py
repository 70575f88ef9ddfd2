"""An XPU for a PyTorch that has none, over the real SYCL runtime.

SYCL's CPU device takes any pointer of the host, so the back end can work on simulated tensors.
"""

from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import torch
from simulated_gpus import SimulatedGpus

from sinkwell import _core

# The functions of the binding that queue work on a caller's tensors.
CALLS = (
    *("attend", "attend_flash", "attend_flash_if_plain", "store", "store_on_gpu"),
    *("attend_borrowed", "store_borrowed", "merge_borrowed"),
)


@cache
def queue():
    import dpctl

    return dpctl.SyclQueue("cpu", property="in_order")


def _awaited(function, simulation):
    """PyTorch's operations run on the host here, so the queue does not order them after a call."""

    def call(*args, **kwargs):
        with simulation.keeping():
            try:
                return function(*args, **kwargs)
            finally:
                queue().wait()

    return call


@contextmanager
def gpus():
    """Gives the simulation, or None where PyTorch has a real device."""
    if torch.xpu.is_available():
        yield None
        return
    with ExitStack() as stack:
        simulation = SimulatedGpus("xpu", 1, queue().addressof_ref())
        calls = {name: _awaited(getattr(_core, name), simulation) for name in CALLS}
        stack.enter_context(mock.patch.multiple(_core, **calls))
        yield stack.enter_context(simulation.installed())
