"""Builds, tests and times the CUDA back end on a device, with no network. See `make test-gpu`."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

from stages import Stage, run_stages

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/gpu"
# What tools/pack_gpu_kit.sh leaves. Without it, the machine must have nanobind and GoogleTest.
KIT = ROOT / "build/gpu-kit"
PACKAGE = BUILD / "package"
TESTS = BUILD / "tests/cuda/sinkwell_gpu_tests"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
CORE = BUILD / f"python/binding/_core{SUFFIX}"
NATIVE = BUILD / f"bench/native/_native{SUFFIX}"

SECONDS = 470
INSTRUCTIONS = "CudaInstructions*"
SANITIZED = "Cuda*:Gpu*:*Batch*:-*On2048Keys*"
SOME_TEST_PASSED = r"\[  PASSED  \] [1-9]"


def compute_capability() -> str:
    """Of the first device, as in "9.0"."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        found = subprocess.run(query, capture_output=True, text=True, check=True, timeout=5)
        return found.stdout.split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        sys.exit("test-gpu: nvidia-smi finds no CUDA device here. make test-cuda needs none.")


def lay_out_package() -> None:
    """The sources, with links to modules that do not exist until this run has built them."""
    for product in (TESTS, CORE, NATIVE):
        product.unlink(missing_ok=True)
    shutil.rmtree(PACKAGE, ignore_errors=True)
    package = PACKAGE / "sinkwell"
    shutil.copytree(ROOT / "python/sinkwell", package, ignore=shutil.ignore_patterns("*.so"))
    (package / CORE.name).symlink_to(CORE)
    (package / "bench" / NATIVE.name).symlink_to(NATIVE)


def build(capability: str) -> Stage:
    cmake = ["cmake", "-G", "Ninja", "--log-level=WARNING"]
    googletest = BUILD / "googletest"
    kit: list[list[str | Path]] = [
        [
            *cmake,
            *(f"-S{KIT}/googletest", f"-B{googletest}", "-DBUILD_GMOCK=OFF"),
            *("-DCMAKE_POLICY_VERSION_MINIMUM=3.10", f"-DCMAKE_INSTALL_PREFIX={googletest}/usr"),
        ],
        ["cmake", "--build", googletest, "--target", "install"],
    ]
    settings = {
        "SINKWELL_DEVELOP": "ON",
        "SINKWELL_CUDA": "ON",
        "SINKWELL_PYTHON": "ON",
        # None but the portable one of the CPU's, which would take most of the time.
        "SINKWELL_KERNELS": "",
        # A warning that is new in this machine's compiler must not cost the whole run.
        "CMAKE_CXX_FLAGS": "-w",
        # Hopper's own instructions exist only in sm_90a.
        "CMAKE_CUDA_ARCHITECTURES": capability.replace("9.0", "90a").replace(".", "") + "-real",
        "CMAKE_PREFIX_PATH": f"{googletest}/usr;{ROOT}/.venv/googletest/usr",
        "Python_EXECUTABLE": sys.executable,
    }
    targets = ["_core", "_native", TESTS.name]
    return Stage(
        "build",
        200,
        [
            *(kit if KIT.exists() else ()),
            [*cmake, "-S", ROOT, "-B", BUILD, *(f"-D{k}={v}" for k, v in settings.items())],
            ["cmake", "--build", BUILD, "--target", *targets, "--", "-k", "0"],
        ],
        environment=_importing_from(KIT / "python"),
    )


def _importing_from(folder: Path) -> dict[str, str]:
    paths = [str(folder), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _python(name: str, seconds: int, words: str, **environment: str) -> Stage:
    return Stage(
        name,
        seconds,
        [[sys.executable, "-m", *words.split()]],
        environment=_importing_from(PACKAGE) | environment,
        needs=[CORE],
    )


def _cpp(name: str, seconds: int, tests: str, under: str = "", **environment: str) -> Stage:
    return Stage(
        name,
        seconds,
        [[*under.split(), TESTS, f"--gtest_filter={tests}"]],
        environment={"SINKWELL_TEST_SEEDS": "30", **environment},
        needs=[TESTS],
        evidence=SOME_TEST_PASSED,
    )


def stages(capability: str, report: Path) -> list[Stage]:
    """The most telling first. Their budgets add up to more than the run's, which cuts the last."""
    kernels = {
        name: {"SINKWELL_CUDA_KERNEL": name}
        for name in (("mma", "hopper") if capability == "9.0" else ("mma",))
    }
    samples = str(report.with_name(f"{report.stem}.tensor-cores"))
    sanitizer = "compute-sanitizer --error-exitcode 1 --report-api-errors no --print-limit 20"
    return [
        Stage("machine", 10, [["nvidia-smi"], ["nvcc", "--version"], ["c++", "--version"]]),
        build(capability),
        _cpp("instructions", 20, INSTRUCTIONS, SINKWELL_TENSOR_CORE_SAMPLES=samples),
        *(
            _python(f"{command}, {name}", seconds, f"sinkwell {command} --device cuda", **kernel)
            for command, seconds in (("check", 40), ("bench", 60))
            for name, kernel in kernels.items()
        ),
        *(
            _cpp(f"C++ tests, {name}", 45, f"-{INSTRUCTIONS}", **kernel)
            for name, kernel in kernels.items()
        ),
        _python("Python tests", 60, "pytest -v --continue-on-collection-errors tests/cuda"),
        *(
            _cpp(f"{tool}, {name}", 40, SANITIZED, f"{sanitizer} --tool {tool}", **kernel)
            for tool in ("memcheck", "racecheck", "synccheck")
            for name, kernel in kernels.items()
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="the file to write")
    report = parser.parse_args().report.absolute()
    capability = compute_capability()
    # As an exception, so that the stage that is running is ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.chdir(ROOT)
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        lay_out_package()
        return 0 if run_stages(stages(capability, report), report, SECONDS) else 1
    except OSError as error:
        sys.exit(f"test-gpu: {error}")
    except KeyboardInterrupt:
        sys.exit(f"test-gpu: interrupted. The report so far is {report}.")


if __name__ == "__main__":
    sys.exit(main())
