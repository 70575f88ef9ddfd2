"""The checks of `sinkwell check` pass on the back end. `make test-gpu` runs the whole command."""

import sinkwell as sw
from sinkwell._check.cases import Case
from sinkwell._check.devices import InPyTorch
from sinkwell._check.findings import CHECKS, examine


def test_a_short_stream_passes_every_check(device):
    layer = sw.Layer(1, 64, window=30, sink_tokens=2, rope=sw.Rope(), streaming=True)
    case = Case(layer, 2, border=64, dtype="bf16", sinks=True)
    findings = examine(case, InPyTorch("cuda", device))
    assert (findings.failed, findings.passed) == ({}, [*CHECKS])
