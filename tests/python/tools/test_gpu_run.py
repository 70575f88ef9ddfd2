"""The runner of `make test-gpu`, with stand-ins for the commands that it starts."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

import stages
from stages import Stage, run_stages

TOOLS = Path(stages.__file__).parent


def shell(name, script, seconds=30, **options):
    return Stage(name, seconds, [["sh", "-c", script]], **options)


def verdicts(report):
    summary = report.read_text().partition("==== Summary\n")[2]
    return dict(re.findall(r"^(.*?) +\d+ s  (.*)$", summary, re.MULTILINE))


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.txt"


def test_it_goes_on_after_every_kind_of_failure(report, tmp_path, capsys):
    report.write_text("an earlier run")
    plan = [
        Stage("status", 30, [["sh", "-c", "echo why >&2; exit 3"], ["touch", tmp_path / "made"]]),
        shell("signal", "kill -TERM $$"),
        Stage("absent", 30, [[tmp_path / "no-program"]]),
        shell("needy", "true", needs=[tmp_path / "made"]),
        shell("empty", "echo 0 tests", evidence="[1-9] tests"),
        shell("good", "echo $N tests", evidence="[1-9] tests", environment={"N": "7"}),
    ]
    assert not run_stages(plan, report, 100)
    found = verdicts(report)
    assert "no-program" in found.pop("absent")
    assert found == {
        "status": "FAILED with status 3",
        "signal": "FAILED with signal 15",
        "needy": "NOT RUN: there is no made",
        "empty": "FAILED: its output lacks /[1-9] tests/",
        "good": "passed",
    }
    assert "\nwhy\n" in report.read_text()
    assert "earlier" not in report.read_text()
    assert "    why\n" in capsys.readouterr().out


def test_the_report_is_written_as_the_run_goes(report):
    plan = [shell("first", "echo $((6 * 7))"), shell("second", f"grep -qx 42 {report}")]
    assert run_stages(plan, report, 100)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_stage_that_hangs_costs_only_itself_and_leaves_no_child(report):
    hung = shell("hung", "trap '' INT TERM; sleep 100 & echo child $!; wait", seconds=1)
    assert not run_stages([hung, shell("next", "true")], report, 100)
    assert verdicts(report) == {"hung": "CUT: it had 1 s of its 1", "next": "passed"}
    child = re.search(r"^child (\d+)", report.read_text(), re.MULTILINE)[1]
    assert any(not is_running(child) or time.sleep(0.1) for _ in range(50))


def test_the_runs_own_budget_cuts_the_last_stages(report):
    plan = [shell("long", "sleep 100"), shell("late", "true")]
    assert not run_stages(plan, report, stages.DYING_SECONDS + 0.3)
    assert verdicts(report) == {
        "long": "CUT: it had 0 s of its 30",
        "late": "NOT RUN: the run's time was used up",
    }


def test_a_flood_of_output_keeps_its_start_and_its_end(report, monkeypatch):
    monkeypatch.setattr(stages, "MOST_BYTES", 1000)
    assert run_stages([shell("flood", "seq 100000"), shell("next", "seq 3")], report, 100)
    text = report.read_text()
    assert len(text) < 1500
    assert re.search(r"\n1\n2\n.*bytes are left out.*\n100000\n==== flood.*\n3\n", text, re.DOTALL)


@pytest.fixture
def visit(tmp_path):
    """Runs the script in a checkout of its own, whose build makes programs that only echo."""
    shutil.copytree(TOOLS, tmp_path / "tools")
    package = tmp_path / "python/sinkwell"
    (package / "bench").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text(
        "import os, sys; print('ran', os.environ['SINKWELL_CUDA_KERNEL'], *sys.argv[1:])"
    )
    (tmp_path / "pytest.py").write_text("print('ran pytest')")
    (tmp_path / "build/gpu-kit").mkdir(parents=True)
    scripts = {
        "nvidia-smi": 'echo "$CAPABILITY"',
        "nvcc": "",
        "c++": "",
        "compute-sanitizer": 'shift 7; printf "ran $1 "; shift; "$@"',
        "gtest": 'echo ran $SINKWELL_CUDA_KERNEL "$@"; echo "[  PASSED  ] 1 test."\n'
        'touch "${SINKWELL_TENSOR_CORE_SAMPLES:-unused}"',
        "cmake": 'case "$*" in *_core*) [ -z "$BROKEN" ] || exit 1; cd build/gpu\n'
        "mkdir -p tests/cuda python/binding; cp ../../bin/gtest tests/cuda/sinkwell_gpu_tests\n"
        f"touch python/binding/_core{sysconfig.get_config_var('EXT_SUFFIX')};; esac",
    }
    (tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def run(**environment):
        return subprocess.run(
            [sys.executable, "tools/test_gpu.py", "out/run.txt"],
            cwd=tmp_path,
            env={"PATH": f"{tmp_path}/bin:{os.defpath}", **environment},
            capture_output=True,
            text=True,
        )

    return run


def test_a_visit_to_hopper_runs_each_kernel_with_the_most_telling_first(visit, tmp_path):
    assert visit(CAPABILITY="9.0").returncode == 0
    text = (tmp_path / "out/run.txt").read_text()
    both = ("mma", "hopper")
    assert re.findall(r"^ran (.*)", text, re.MULTILINE) == [
        "--gtest_filter=CudaInstructions*",
        *(f"{kernel} {what} --device cuda" for what in ("check", "bench") for kernel in both),
        *(f"{kernel} --gtest_filter=-CudaInstructions*" for kernel in both),
        "pytest",
        *(
            f"{tool} ran {kernel} --gtest_filter=Cuda*:Gpu*:*Batch*:-*On2048Keys*"
            for tool in ("memcheck", "racecheck", "synccheck")
            for kernel in both
        ),
    ]
    assert "ARCHITECTURES=90a-real" in text
    assert "gpu-kit/googletest" in text
    assert (tmp_path / "out/run.tensor-cores").exists()


def test_a_failed_build_does_not_test_the_programs_of_an_earlier_one(visit, tmp_path):
    assert visit(CAPABILITY="8.6").returncode == 0
    assert "hopper" not in (tmp_path / "out/run.txt").read_text().replace(str(tmp_path), "")
    assert visit(CAPABILITY="8.6", BROKEN="1").returncode == 1
    found = [*verdicts(tmp_path / "out/run.txt").values()]
    assert found[:2] == ["passed", "FAILED with status 1"]
    assert {verdict[:7] for verdict in found[2:]} == {"NOT RUN"}


def test_without_a_device_it_says_so_at_once(visit):
    done = visit(CAPABILITY="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no CUDA device" in done.stderr
