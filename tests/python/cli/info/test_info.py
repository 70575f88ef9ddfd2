import re
from pathlib import Path

import pytest

import sinkwell as sw
from sinkwell._untried import UNTRIED
from sinkwell.cli import main
from sinkwell.cli.info import run as command


@pytest.fixture
def rows(monkeypatch, capsys):
    def run(**facts):
        monkeypatch.setattr(command, "info", lambda: sw.info() | facts)
        assert main(["info"]) == 0
        return dict(
            re.split("  +| (?=f32|bf16)", line) for line in capsys.readouterr().out.splitlines()
        )

    return run


def test_it_names_the_kernels_here_that_never_ran_on_their_hardware(rows):
    shown = rows(
        isas=["portable", "amx"],
        cuda_kernel="hopper",
        cuda_kernels=["mma", "hopper"],
        xpu_kernel="sycl",
    )
    assert shown["cuda kernel"] == "hopper (this build has mma, hopper)"
    assert re.findall(r"(\w+) \(only on", shown["untried"]) == ["amx", "mma", "hopper", "sycl"]
    assert shown["xpu kernel"] == "sycl"


def test_a_build_without_gpus_on_a_tried_processor_has_nothing_to_admit(rows):
    shown = rows(isas=["portable", "avx2"], cuda_kernel="", cuda_kernels=[], xpu_kernel="")
    assert shown["xpu kernel"] == "none in this build"
    assert (shown["cuda kernel"], shown["untried"]) == ("none in this build", "none of these")


def test_the_untried_kernels_are_those_that_the_manual_names():
    page = (Path(__file__).parents[4] / "docs/reference/limits.md").read_text()
    cells = re.findall(r"^\|(.*)\|.* run \*\*only ", page, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == set(UNTRIED)
