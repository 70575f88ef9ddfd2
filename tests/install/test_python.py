"""A wheel as pip builds it, in a clean environment, and what the source package holds."""

import json
import signal
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("job.py")


def run_job(machine, *python):
    return json.loads(machine.run(*python, "-I", JOB))


def tracked(machine, source):
    return set(machine.run("git", "-C", source, "ls-files").splitlines())


@pytest.fixture(scope="module")
def source_package(machine, source):
    machine.run("uv", "build", "--sdist", "--out-dir", machine.home, source)
    (path,) = machine.home.glob("*.tar.gz")
    return path


def test_the_wheel_runs_with_numpy_alone(machine, python):
    listed = json.loads(machine.run(python, "-m", "pip", "list", "--format=json"))
    assert {each["name"] for each in listed} - {"pip", "setuptools"} == {"numpy", "sinkwell"}
    info = run_job(machine, python)
    assert info["threading"] == "openmp"
    assert {"name": "sinkwell", "version": info["version"]} in listed
    assert info["isa"] in machine.run(python.with_name("sinkwell"), "info")


@pytest.mark.parametrize(
    ("processor", "isas"), [("Haswell", ["portable", "avx2"]), ("Nehalem", ["portable"])]
)
def test_the_wheel_runs_on_an_older_processor(machine, python, processor, isas):
    emulated = ("qemu-x86_64", "-cpu", processor, python)
    forced = machine.variables.get("OPENBLAS_CORETYPE")
    if forced and machine.attempt(*emulated, "-c", "import numpy").returncode == -signal.SIGILL:
        pytest.skip(f"with OPENBLAS_CORETYPE={forced}, NumPy itself cannot start on a {processor}")
    info = run_job(machine, *emulated)
    assert (info["isa"], info["isas"]) == (isas[-1], isas)


@pytest.mark.parametrize(
    ("module", "extra"),
    [
        ("distributed", "transformers"),
        ("executorch", "executorch"),
        ("flash_attn", "torch"),
        ("mlx", "mlx"),
        ("paged", "torch"),
        ("transformers", "transformers"),
    ],
)
def test_a_module_names_its_missing_extra(machine, python, module, extra):
    result = machine.attempt(python, "-c", f"import sinkwell.{module}")
    assert result.stderr.endswith(f"pip install 'sinkwell[{extra}]'\n")


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("bench", "bench"),
        ("chat", "transformers"),
        ("export model", "executorch"),
        ("generate text", "transformers"),
        ("perplexity file", "transformers"),
    ],
)
def test_a_command_names_its_missing_extra_in_one_line(machine, python, command, extra):
    result = machine.attempt(python.with_name("sinkwell"), *command.split())
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.endswith(f"pip install 'sinkwell[{extra}]'")


def test_the_transformers_extra_is_enough_to_generate(machine, wheel):
    python = machine.new_python("extra")
    machine.run("uv", "pip", "install", "--python", python, f"{wheel}[transformers]")
    command = ["generate", "The capital of France is", "--max-new-tokens", "4"]
    assert "Paris" in machine.run(python.with_name("sinkwell"), *command)


def test_the_modules_export_only_their_entry_points(machine, package):
    exports = {path.name.split(".")[0]: machine.exports(path) for path in package.rglob("*.so")}
    assert exports.pop("libggml-sinkwell") == {
        "ggml_backend_dev_count",
        "ggml_backend_init",
        "llama_backend_init",
        "sinkwell_add_to_ggml",
    }
    assert exports == {"_core": {"PyInit__core"}, "_native": {"PyInit__native"}}


def test_the_wheel_holds_the_package_and_nothing_stale(machine, source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    files = tracked(machine, source)
    assert {n.removeprefix("python/") for n in files if n.startswith("python/sinkwell/")} <= names
    headers = {f"sinkwell/native/{n}" for n in files if n.startswith("include/")}
    assert headers & names == {name for name in headers if "/detail/" not in name}
    assert not [name for name in names if "stale" in name or name.endswith(".pyc")]
    assert {name.split("/")[0].split("-")[0] for name in names} == {"sinkwell"}


def test_the_metadata_describes_the_release(source, package):
    (folder,) = package.parent.glob("sinkwell-*.dist-info")
    metadata = message_from_bytes((folder / "METADATA").read_bytes())
    assert metadata["License-Expression"] == "Apache-2.0"
    assert (folder / "licenses/LICENSE").read_text() == (source / "LICENSE").read_text()
    assert metadata["Description-Content-Type"] == "text/markdown"
    extras = {"bench", "executorch", "mlx", "redis", "serve", "torch", "transformers", "vllm"}
    assert set(metadata.get_all("Provides-Extra")) == extras


@pytest.mark.parametrize(
    ("name", "clause"),
    [("nanobind", "Redistributions in binary form"), ("robin-map", "this permission notice")],
)
def test_the_wheel_carries_the_licences_of_what_is_compiled_in(package, name, clause):
    (path,) = package.parent.glob(f"sinkwell-*.dist-info/licenses/{name}")
    assert clause in path.read_text()


def test_the_source_package_holds_the_sources_and_no_products(machine, source, source_package):
    with tarfile.open(source_package) as archive:
        names = {member.name.split("/", 1)[1] for member in archive if member.isfile()}
    assert names == tracked(machine, source) | {"PKG-INFO"}
