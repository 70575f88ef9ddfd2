"""What `make wheel` has left in dist/, and a git address, each outside the checkout."""

import json
import platform
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
JOB = Path(__file__).with_name("job.py")
ONE_KERNEL = "--config-settings=cmake.define.SINKWELL_KERNELS=native"
ON_A_GPU = """
import sinkwell as sw
def is_loaded():
    return "libsinkwell-cuda" in open("/proc/self/maps").read()
assert sw.info()["cuda_kernel"] and not is_loaded()
try:
    sw.Cache([sw.Layer(1, 64)], device="cuda:99")
except sw.DeviceError as error:
    print(error)
assert is_loaded()
"""
ON_AN_XPU = """
import dpctl.tensor as dpt
import sinkwell as sw
cache = sw.Cache([sw.Layer(1, 64, storage="f16")], device="xpu")
x = dpt.reshape(dpt.repeat(dpt.arange(9, dtype="float16"), 64), (9, 1, 64))
with cache.step({cache.new_sequence(): 9}) as step:
    out = sw.attention(step=step, layer=0, query=0 * x, key=x, value=x)
print(float(out[-1, 0, 0]))
"""


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


@pytest.mark.parametrize(
    ("version", "tag"), [("3.11", "cp311"), ("3.12", "abi3"), ("3.13", "abi3")]
)
def test_a_wheel_installs_and_runs_without_a_compiler(machine, version, tag):
    wheel, folder = built(f"*-{tag}-manylinux_2_28_*.whl"), machine.home / version
    channel = ["--override-channels", "--channel", "conda-forge"]
    machine.run("micromamba", "create", "-qy", "-p", folder, *channel, f"python={version}", "pip")
    bare = {"PATH": str(folder / "bin"), "CC": "none", "CXX": "none"}
    machine.run("python", "-m", "pip", "install", wheel, **bare)
    info = json.loads(machine.run("python", "-I", JOB, **bare))
    assert (info["threading"], info["isa"] != "portable") == ("openmp", True)
    assert "pass" in machine.run("sinkwell", "check", **bare).lower()
    if info["cuda_kernel"]:
        assert "cannot be loaded" not in machine.run("python", "-c", ON_A_GPU, **bare)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Intel's compiler is for x86 alone")
def test_a_wheel_runs_on_the_sycl_runtime_of_pypi_and_says_when_that_is_missing(machine):
    wheel, folder = built("*-abi3-*.whl"), machine.home / "sycl"
    machine.run("uv", "venv", "--python", ROOT / ".venv/wheels/python3.12/bin/python", folder)
    python = folder / "bin" / "python"
    machine.run("uv", "pip", "install", "--python", python, wheel)
    opening = "import sinkwell as sw; sw.Cache([sw.Layer(1, 64)], device='xpu')"
    assert "cannot be loaded: libsycl" in machine.attempt(python, "-c", opening).stderr
    runtime = ("dpctl==0.21.1", "intel-sycl-rt==2025.3.*", "intel-opencl-rt==2025.3.*")
    machine.run("uv", "pip", "install", "--python", python, *runtime)
    device = {"OCL_ICD_FILENAMES": str(folder / "lib/libintelocl.so")}
    machine.run(python, "-c", opening, **device)
    assert machine.run(python, "-c", ON_AN_XPU, **device) == "4.0\n"


@pytest.mark.parametrize("tag", ["cp311", "abi3"])
def test_a_wheel_names_no_folder_of_the_machine_that_built_it(machine, tag):
    with zipfile.ZipFile(built(f"*-{tag}-*.whl")) as archive:
        archive.extractall(folder := machine.home / tag)
    libraries = list(folder.rglob("*.so*"))
    assert len(libraries) >= 3
    for library in libraries:
        assert "gomp" not in library.name
        paths = [
            line for line in machine.run("readelf", "-d", library).splitlines() if "PATH" in line
        ]
        assert not [line for line in paths if "[/" in line or ":/" in line]


@pytest.mark.parametrize("route", ["source package", "git address"])
def test_the_source_installs_and_runs(machine, source, route):
    python = machine.new_python(route.replace(" ", "-"))
    given = built("*.tar.gz") if route == "source package" else f"git+file://{source}"
    machine.run(python, "-m", "pip", "install", ONE_KERNEL, given)
    assert len(json.loads(machine.run(python, "-I", JOB))["isas"]) == 2
