"""The commands on the SYCL runtime, with dpctl's arrays."""

import dpctl
import pytest

from sinkwell import Layer, _gpu
from sinkwell._check import in_dpctl
from sinkwell._check.cases import Case
from sinkwell.cli import main
from sinkwell.cli.check import run as check


@pytest.fixture
def without_pytorch(monkeypatch):
    monkeypatch.setattr(_gpu, "find_spec", lambda name: None)


def test_check_passes_and_names_the_real_device(without_pytorch, monkeypatch, capsys):
    layer = Layer(1, 128, window=40, sink_tokens=2)
    cases = [Case(layer, 2, border=64, dtype=dtype, sinks=True) for dtype in ("f16", "bf16")]
    monkeypatch.setattr(check, "CASES", cases)
    assert main(["check", "--device", "xpu"]) == 0
    heading, *rest = capsys.readouterr().out.splitlines()
    device = next(each for each in dpctl.get_devices() if each.name.strip() in heading)
    assert ("is a CPU, not a GPU" in heading) == device.is_cpu
    assert heading.endswith("with the sycl kernel.")
    assert rest[-1].startswith("9 of 9 checks passed")


def test_check_refuses_a_device_that_is_not_there(without_pytorch, capsys):
    assert main(["check", "--device", "xpu:99"]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "99" in err


def test_check_without_any_arrays_says_what_to_install(without_pytorch, monkeypatch, capsys):
    monkeypatch.setattr(in_dpctl, "find_spec", lambda name: None)
    assert main(["check", "--device", "xpu"]) == 1
    assert "built for XPU, or dpctl" in capsys.readouterr().err


def test_info_shows_the_kernel_as_untried(capsys):
    assert main(["info"]) == 0
    out = capsys.readouterr().out
    assert "xpu kernel    sycl\n" in out
    assert "sycl (only on SYCL's CPU device)" in out
