"""Each C or C++ block is a program, built against the library that the package carries."""

import subprocess
import sys

import pytest

from docs.pages import blocks
from sinkwell._integrations import PREFIX

BLOCKS = blocks("c", "cpp")
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(docs C CXX)
find_package(sinkwell REQUIRED)
link_libraries(sinkwell::sinkwell)
add_compile_options(-Wall -Werror)
"""


def target(block):
    return f"block{BLOCKS.index(block)}"


def cmake(*arguments):
    subprocess.run([sys.executable, "-m", "cmake", *arguments], check=True)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    project = PROJECT
    for block in BLOCKS:
        name, source = target(block), f"{target(block)}.{block.language}"
        (folder / source).write_text(f'#line {block.line + 1} "{block.page}"\n{block.text}')
        rule = "add_executable({} {})\n" if block.runs else "add_library({} OBJECT {})\n"
        project += rule.format(name, source)
    (folder / "CMakeLists.txt").write_text(project)
    # Without a build type, `assert` is on.
    cmake("-S", folder, "-B", folder / "build", f"-Dsinkwell_ROOT={PREFIX}", "-DCMAKE_BUILD_TYPE=")
    return folder / "build"


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_the_program_builds_and_runs(block, build, tmp_path):
    cmake("--build", build, "--target", target(block))
    if block.runs:
        subprocess.run([build / target(block)], cwd=tmp_path, check=True)
