"""Finds the places where the host waits for a GPU, be that a real or a simulated one."""

import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

import sinkwell

OURS = str(Path(sinkwell.__file__).parent)
BETWEEN = (str(Path(torch.__file__).parent), warnings.__file__, __file__, "simulated_gpus.py")


class Waits(list):
    """The file and the function that asked PyTorch, for each."""

    def note(self, *_, **__):
        frame = sys._getframe()
        while any(name in frame.f_code.co_filename for name in BETWEEN):
            frame = frame.f_back
        self.append((frame.f_code.co_filename, frame.f_code.co_name))

    def ours(self, after=0, before=None):
        return [function for file, function in self[after:before] if file.startswith(OURS)]


@contextmanager
def recorded(simulation):
    waits = Waits()
    with mock.patch.object(simulation, "on_wait", waits.note) if simulation else _on_a_gpu(waits):
        yield waits


@contextmanager
def _on_a_gpu(waits):
    """PyTorch warns of each, but for a wait for an event."""
    synchronize = torch.cuda.Event.synchronize

    def wait_for_event(event):
        waits.note()
        synchronize(event)

    def show(message, *_, **__):
        if "called a synchronizing CUDA operation" in str(message):
            waits.note()

    with (
        warnings.catch_warnings(),
        mock.patch.object(torch.cuda.Event, "synchronize", wait_for_event),
    ):
        warnings.simplefilter("always")
        warnings.showwarning = show
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
