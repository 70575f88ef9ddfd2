"""What was written against the released commit works with this build. It needs git's history."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sinkwell._integrations import PREFIX

RELEASED = "4ab46fe"
ROOT = Path(__file__).parents[2]
# Its arguments_test.c is left out, because that plays a later release, with fields that now exist.
C_PROGRAMS = ["examples/stream.c", "tests/c/attention_test.c", "tests/c/cache_test.c"]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    run("git", "-C", ROOT, "archive", "--output", folder / "tar", RELEASED)
    shutil.unpack_archive(folder / "tar", folder, "tar")
    return folder


def shared_library(source, build):
    options = ["-DBUILD_SHARED_LIBS=ON", "-DSINKWELL_KERNELS=", "-DCMAKE_BUILD_TYPE=None"]
    run("cmake", "-S", source, "-B", build, "-GNinja", *options)
    run("cmake", "--build", build)
    return build


def test_c_programs_that_were_linked_against_it_run_with_this_library(release, tmp_path):
    old, new = shared_library(release, tmp_path / "old"), shared_library(ROOT, tmp_path / "new")
    for source in C_PROGRAMS:
        program = tmp_path / Path(source).stem
        libraries = [f"-L{old}", "-lsinkwell", "-lm", "-pthread"]
        expected = ["-DEXPECTED_VERSION=before.version", '-DEXPECTED_THREADING="openmp"']
        run("cc", *expected, f"-I{release}/include", release / source, "-o", program, *libraries)
        outputs = [
            run(program, cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": str(library)})
            for library in (old, new)
        ]
        assert outputs[0] == outputs[1]


@pytest.mark.parametrize("source", ["examples/stream.cpp", "tests/c/surface.cpp"])
def test_its_cpp_compiles_against_these_headers_and_runs(release, tmp_path, source):
    flags = ["-std=c++20", "-Wno-invalid-offsetof", f"-I{PREFIX}/include", f"-L{PREFIX}/lib"]
    run("c++", *flags, release / source, "-o", tmp_path / "program", "-lsinkwell", "-fopenmp")
    run(tmp_path / "program", cwd=tmp_path)


@pytest.mark.parametrize("kind", ["python", "native", "shell"])
def test_the_programs_in_its_docs_run(release, kind):
    """By its own tests of them. What a command prints may have changed since."""
    tests = release / f"tests/python/docs/test_{kind}_blocks.py"
    # They import a private module, which has moved.
    tests.write_text(tests.read_text().replace("sinkwell.cli.arguments", "sinkwell.cli.commands"))
    run(sys.executable, "-m", "pytest", "-q", tests, "-k", "not prints_what", cwd=release)


@pytest.mark.parametrize("example", ["demo.py", "tree.py"])
def test_its_examples_run(release, example):
    assert run(sys.executable, release / "examples" / example, cwd=release)


def test_its_saved_files_are_those_that_the_ordinary_tests_load(release):
    files = list((release / "tests/fixtures/format1").iterdir())
    assert len(files) == 7
    for path in files:
        assert (ROOT / path.relative_to(release)).read_bytes() == path.read_bytes()
