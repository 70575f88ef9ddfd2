"""The ways to load the back end, and the hosts that it stays out of."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sinkwell import _integrations, llama_cpp
from sinkwell.cli import main

LLAMA_CPP = Path(sys.prefix) / "llama.cpp"  # `make test-python` builds its ggml
SOURCE = LLAMA_CPP / "source/ggml"
LIBRARIES = LLAMA_CPP / "build/bin"
REFUSED = "sinkwell: the back end is not in use: "
# `devices` gives their names. As in any binding, ggml's functions come straight from its library.
START = """
import atexit, ctypes, os, signal, sys
atexit.register(print, "ended")
library = os.fsencode(sys.argv[2])

def opened(path):
    ggml = ctypes.CDLL(path)
    ggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    ggml.ggml_backend_dev_name.restype = ctypes.c_char_p
    return ggml

def devices(ggml):
    found = map(ggml.ggml_backend_dev_get, range(ggml.ggml_backend_dev_count()))
    return [ggml.ggml_backend_dev_name(ctypes.c_void_p(each)).decode() for each in found]

ggml = opened(sys.argv[1])
"""


def run(code, ggml=LIBRARIES / "libggml.so", **variables):
    """The words that a program prints, with its devices last, and sinkwell's complaints."""
    program = f"{START}\n{code}\nprint(*devices(ggml))"
    command = [sys.executable, "-c", program, ggml, _integrations.ggml_back_end()]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *words, last = done.stdout.split()
    assert last == "ended"
    return words, [line for line in done.stderr.splitlines() if line.startswith("sinkwell:")]


@pytest.fixture(scope="module")
def changed_ggml(tmp_path_factory):
    library = tmp_path_factory.mktemp("changed") / "libchanged.so"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "-o", library]
    command += [Path(__file__).with_name("changed_ggml.cpp"), f"-I{SOURCE}/include"]
    command += [f"-I{SOURCE}/src", f"-L{LIBRARIES}", "-lggml", "-lggml-base", "-ldl"]
    subprocess.run([*command, f"-Wl,-rpath,{LIBRARIES}"], check=True)
    return library


@pytest.mark.parametrize(
    "names", [["GGML_BACKEND_PATH"], ["LD_PRELOAD"], ["GGML_BACKEND_PATH", "LD_PRELOAD"]]
)
def test_a_variable_loads_it_once(names):
    variables = dict.fromkeys(names, _integrations.ggml_back_end())
    code = "ggml.ggml_backend_load_all(); ggml.ggml_backend_dev_by_name(b'any')"
    assert run(code, **variables) == (["CPU", "sinkwell"], [])


def test_a_refusal_is_printed_once_however_often_it_is_loaded():
    variables = dict.fromkeys(["GGML_BACKEND_PATH", "LD_PRELOAD"], _integrations.ggml_back_end())
    code = "ggml.ggml_backend_load_all(); ggml.ggml_backend_dev_by_name(b'any')"
    devices, (said,) = run(code, SINKWELL_ISA="z80", **variables)
    assert devices == ["CPU"]
    assert said.startswith(REFUSED)
    assert 'SINKWELL_ISA is "z80"' in said


def test_it_loads_in_a_program_that_never_collects_its_children():
    code = "signal.signal(signal.SIGCHLD, signal.SIG_IGN); ggml.ggml_backend_load(library)"
    assert run(code) == (["CPU", "sinkwell"], [])


def test_a_caller_that_is_no_ggml_is_told_what_it_lacks():
    words, (said,) = run("print(ctypes.CDLL(sys.argv[2]).ggml_backend_init())")
    assert words == ["0", "CPU"]
    assert "does not export ggml_" in said


def test_the_stand_in_for_other_hosts_is_accepted_while_nothing_is_changed(changed_ggml):
    assert run("ggml.ggml_backend_load(library)", changed_ggml) == (["CPU", "sinkwell"], [])


def test_the_trial_leaves_the_driver_of_a_gpu_alone(changed_ggml):
    found = run("ggml.ggml_backend_load(library)", changed_ggml, CHANGE="gpu")
    assert found == (["GPU", "CPU", "sinkwell"], [])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("version", "has version 99, and sinkwell knows 1 to 3"),
        ("device function", "its devices have functions that sinkwell's lack"),
        ("properties", "the properties of its devices have an unknown layout"),
        ("type number", "its type q8_0 has another number or size"),
        ("tensor layout", "its tensors have an unknown layout"),
        ("parameter order", "its FLASH_ATTN_EXT has other inputs or parameters"),
        ("scale", "attention with no mask differs"),
        ("slopes", "attention with ALiBi differs"),
        ("softcap", "attention with a softcap differs"),
        ("sinks", "attention with sinks differs"),
        ("rows", "attention with lists of rows differs"),
        ("assertion", "crashed or hung"),
        ("crash", "crashed or hung"),
        ("exit", "crashed or hung"),
    ],
)
def test_a_host_that_differs_is_told_how_and_runs_on(changed_ggml, change, reason):
    devices, (said,) = run("ggml.ggml_backend_load(library)", changed_ggml, CHANGE=change)
    assert devices == ["CPU"]
    assert said.startswith(f"{REFUSED}sinkwell 0.2.0 cannot work in ggml 1.0.0: ")
    assert reason in said


@pytest.mark.parametrize(("isa", "outcome"), [("portable", "sinkwell"), ("z80", "raised")])
def test_install_adds_it_to_the_ggml_of_the_binding_or_raises(tmp_path, isa, outcome):
    # tests/llama_cpp has the real package, which takes minutes to build.
    (tmp_path / "llama_cpp.py").write_text(
        "from __main__ import ggml\nllama_backend_init = ggml.ggml_backend_load_all"
    )
    code = (
        f"sys.path.insert(0, {str(tmp_path)!r}); import sinkwell.llama_cpp\n"
        "try: sinkwell.llama_cpp.install(); sinkwell.llama_cpp.install()\n"
        "except sinkwell.Error as error: assert 'z80' in str(error); print('raised')"
    )
    words, said = run(code, SINKWELL_ISA=isa)
    assert (sorted(words), said) == (["CPU", outcome], [])


def test_install_names_the_package_that_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ModuleNotFoundError, match="pip install llama-cpp-python"):
        llama_cpp.install()


@pytest.mark.parametrize("tree", [[], [str(SOURCE)], [str(LLAMA_CPP / "source")]])
def test_the_command_needs_no_source_tree_and_no_compiler(tree, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["ggml", *tree]) == 0
    assert Path(capsys.readouterr().out[:-1]).samefile(_integrations.ggml_back_end())


def test_a_package_in_a_folder_with_a_space_can_be_preloaded(tmp_path, monkeypatch, capsys):
    prefix = tmp_path / "my work"
    (prefix / "lib").mkdir(parents=True)
    shutil.copy(_integrations.ggml_back_end(), prefix / "lib")
    monkeypatch.setattr(_integrations, "PREFIX", prefix)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [main(["ggml"]), main(["ggml"])] == [0, 0]
    (path,) = set(capsys.readouterr().out.splitlines())
    assert run("ggml.ggml_backend_dev_by_name(b'any')", LD_PRELOAD=path)[0] == ["CPU", "sinkwell"]


def test_a_folder_without_ggml_is_refused(tmp_path, capsys):
    assert main(["ggml", str(tmp_path)]) == 1
    assert "is not a source tree" in capsys.readouterr().err
