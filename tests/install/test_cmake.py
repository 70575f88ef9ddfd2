"""C++ and C projects of a user's, with GCC and with Clang."""

import ctypes
import json
import math
import os
import re
from pathlib import Path

import pytest

COMPILERS = {"gcc": {"CC": "gcc", "CXX": "g++"}, "clang": {"CC": "clang", "CXX": "clang++"}}
ONE_KERNEL = "-DSINKWELL_KERNELS="
RELEASE = "-DCMAKE_BUILD_TYPE=Release"
SHARED = "-DBUILD_SHARED_LIBS=ON"
# (0 + 1 + 2 + 3 + 99,940 + ... + 99,999) / 64
STREAMED = "mean position of 93721.5"


class Builder:
    def __init__(self, machine, source):
        self.machine, self.source, self.builds = machine, source, 0

    def configure(self, project, compiler, *options):
        self.builds += 1
        folder = self.source / f"build-{self.builds}"
        project = self.source / project
        self.machine.run("cmake", "-S", project, "-B", folder, *options, **COMPILERS[compiler])
        return folder

    def build(self, project, compiler, *options):
        folder = self.configure(project, compiler, RELEASE, *options)
        self.machine.run("cmake", "--build", folder)
        return folder

    def install(self, compiler, *options):
        """The prefix, which has been moved since."""
        folder = self.build(".", compiler, "-DCMAKE_INSTALL_LIBDIR=lib", *options)
        self.machine.run("cmake", "--install", folder, "--prefix", folder / "prefix")
        self.machine.run("cmake", "--build", folder, "--target", "clean")
        return (folder / "prefix").rename(self.machine.home / f"prefix-{self.builds}")

    def job(self, compiler, *options):
        return self.build("tests/install/cpp_project", compiler, *options) / "job"


@pytest.fixture(scope="module")
def builder(machine, source):
    return Builder(machine, source)


@pytest.fixture(scope="module")
def prefixes(builder):
    options = {
        "gcc-static": ["gcc", ONE_KERNEL],
        "gcc-shared": ["gcc", ONE_KERNEL, SHARED],
        "clang-static": ["clang"],
        "clang-shared": ["clang", ONE_KERNEL, SHARED],
    }
    return {name: builder.install(*each) for name, each in options.items()}


def run_job(machine, job, **variables):
    threading, busy, *isas = machine.run(job, **variables).split()
    return threading, int(busy), isas


def cpu_quotas():
    """Those at the top of each mount of control groups, where a container has its own."""
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            files = [Path(line.split()[4], name) for name in names]
            if " - cgroup" in line and files[0].exists():
                quota, period = " ".join(file.read_text() for file in files).split()
                if quota.isdigit():
                    yield math.ceil(int(quota) / int(period))


def cores():
    return min([len(os.sched_getaffinity(0)), *cpu_quotas()])


def cache_entries(build):
    text = (build / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+:(?:BOOL|STRING|PATH))=(.*)$", text, re.MULTILINE))


@pytest.mark.parametrize("kind", ["static", "shared"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_cpp_project_finds_the_package(machine, builder, prefixes, compiler, kind):
    job = builder.job(compiler, f"-DCMAKE_PREFIX_PATH={prefixes[f'{compiler}-{kind}']}")
    threading, _, isas = run_job(machine, job)
    assert threading == "openmp"
    for isa in isas[:-1]:
        run_job(machine, job, SINKWELL_ISA=isa)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_cpp_project_finds_the_package_in_the_wheel(machine, builder, package, compiler):
    job = builder.job(compiler, f"-Dsinkwell_ROOT={package / 'native'}")
    assert "avx2" in run_job(machine, job)[2]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_back_end_for_ggml_builds_by_itself(machine, builder, package, compiler):
    build = builder.build("integrations/ggml", compiler, f"-Dsinkwell_ROOT={package / 'native'}")
    name = "libggml-sinkwell.so"
    assert machine.exports(build / name) == machine.exports(package / "native/lib" / name)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_cpp_project_adds_the_source(machine, builder, source, compiler):
    job = builder.job(compiler, f"-DSOURCE={source}", ONE_KERNEL)
    assert run_job(machine, job)[2] == ["portable"]


def test_the_source_leaks_nothing_into_its_parent(machine, builder, source):
    options = [f"-DSOURCE={source}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    build = builder.configure("tests/install/cpp_project", "gcc", *options)
    (machine.home / "alone").mkdir()
    (machine.home / "alone/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(user VERSION 1 LANGUAGES C CXX)\n"
    )
    alone = cache_entries(builder.configure(machine.home / "alone", "gcc", options[1]))

    entries = cache_entries(build)
    assert alone.items() <= entries.items()
    added = {name.split(":")[0] for name in entries.keys() - alone if "OpenMP_" not in name}
    assert added == {f"SINKWELL_{n}" for n in ("CUDA", "INSTALL", "KERNELS", "OPENMP", "SYCL")}

    commands = json.loads((build / "compile_commands.json").read_text())
    (own,) = [each["command"] for each in commands if "/sinkwell.dir/" not in each["command"]]
    assert re.findall(r" (-[DIf]\S+)", own) == [f"-I{source}/include"]
    assert "Total Tests: 0" in machine.run("ctest", "--test-dir", build, "--show-only")
    machine.run("cmake", "--install", build, "--prefix", build / "prefix")
    assert not (build / "prefix").exists()


def test_a_build_without_openmp_uses_every_core(machine, builder):
    prefix = builder.install("clang", ONE_KERNEL, "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON")
    job = builder.job("clang", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "omp" not in machine.run("readelf", "--dynamic", job).replace(str(machine.home), "")
    assert run_job(machine, job)[:2] == ("threads", cores())
    assert run_job(machine, job, OMP_NUM_THREADS="1")[1] == 1


@pytest.mark.parametrize("kind", ["static", "shared"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_c_project_finds_the_package(machine, builder, prefixes, compiler, kind):
    found = f"-DCMAKE_PREFIX_PATH={prefixes[f'{compiler}-{kind}']}"
    build = builder.build("tests/install/c_project", compiler, found)
    assert STREAMED in machine.run(build / "stream")


@pytest.mark.parametrize(
    ("kind", "more"), [("shared", []), ("static", ["-lstdc++", "-lm", "-fopenmp"])]
)
def test_a_c_program_links_without_cmake(machine, source, prefixes, kind, more):
    prefix = prefixes[f"gcc-{kind}"]
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    machine.run("gcc", source / "examples/stream.c", *paths, "-lsinkwell", *more, "-o", kind)
    assert STREAMED in machine.run(machine.home / kind)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_shared_library_is_versioned_and_hides_its_internals(machine, prefixes, compiler):
    library = prefixes[f"{compiler}-shared"] / "lib/libsinkwell.so"
    assert "[libsinkwell.so.0]" in machine.run("readelf", "--dynamic", library)
    exports = machine.exports(library)
    assert "sinkwell_attention@@SINKWELL_C" in exports
    assert not [name for name in exports if re.search(r"^std::|::(detail|cpu|saved|c)::", name)]
    assert ctypes.CDLL(library).sinkwell_set_threads(ctypes.c_int64(-1)) == 1
