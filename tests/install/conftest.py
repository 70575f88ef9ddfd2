import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# What a used checkout holds beside its sources.
PRODUCTS = [
    ".venv/bin/python",
    "build/release/libsinkwell.a",
    "dist/old.whl",
    "python/sinkwell/__pycache__/borrowed.cpython-311.pyc",
    "python/sinkwell/_core.stale.so",
    "python/sinkwell/native/lib/libstale.a",
]


class Machine:
    """A user's shell, in a folder outside the checkout, with nothing of the developer's set."""

    def __init__(self, home):
        self.home = home
        own = ("PYTHON", "CMAKE_", "SINKWELL_", "OMP_", "VIRTUAL_ENV", "MAKE")
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(own)}
        # Each build lies one folder below its copy of the source, so ccache serves all the routes.
        self.variables |= {
            "CC": "gcc",
            "CXX": "g++",
            "CMAKE_GENERATOR": "Ninja",
            "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", ""),
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": str(home),
            "CCACHE_NOHASHDIR": "1",
            "SKBUILD_BUILD_DIR": "build-wheel",
            "TMPDIR": str(home),
        }

    def attempt(self, *command, **variables):
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.home,
            env=self.variables | variables,
            capture_output=True,
            text=True,
        )

    def run(self, *command, **variables):
        result = self.attempt(*command, **variables)
        assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def new_python(self, name):
        self.run(sys.executable, "-m", "venv", name)
        return self.home / name / "bin" / "python"

    def exports(self, library):
        lines = self.run("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
        return {line.split(maxsplit=2)[2] for line in lines}


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def source(machine):
    """A repository of the checkout's files as they are now, committed or not."""
    folder = machine.home / "source"
    listed = machine.run("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    machine.run(*git, "init")
    machine.run(*git, "add", ".")
    machine.run(*git, "commit", "--no-gpg-sign", "-m", "The checkout")
    (folder / ".git/info/exclude").write_text("/build-*/\n")  # those of these tests
    for name in PRODUCTS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("stale")
    return folder


@pytest.fixture(scope="session")
def wheel(machine, source):
    machine.run(machine.new_python("builder"), "-m", "pip", "wheel", "--no-deps", source)
    shutil.rmtree(source / "build-wheel")
    (path,) = machine.home.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def python(machine, wheel):
    """That of a clean environment with the wheel."""
    python = machine.new_python("base")
    machine.run(python, "-m", "pip", "install", wheel)
    return python


@pytest.fixture(scope="session")
def package(python):
    (folder,) = python.parents[1].glob("lib/*/site-packages/sinkwell")
    return folder
