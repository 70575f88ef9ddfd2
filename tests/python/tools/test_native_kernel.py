"""The kernel that SINKWELL_KERNELS=native builds."""

import subprocess
from pathlib import Path

import pytest

MODULE = Path(__file__).parents[3] / "cmake/native_kernel.cmake"
AMD, INTEL = (f"vendor_id\t: {name}\nflags\t\t: sse2" for name in ("AuthenticAMD", "GenuineIntel"))


@pytest.mark.parametrize(
    ("cpuinfo", "kernel"),
    [
        (f"{AMD} avx2 avx512vl avx512_bf16", "avx512bf16"),
        (f"{INTEL} avx2 avx512vl avx512_bf16 amx_bf16", "avx512"),
        (f"{INTEL} avx2 avx512vl", "avx512"),
        (f"{AMD} avx2", "avx2"),
        (f"{INTEL} avx", ""),
        ("Features\t: fp asimd asimddp", "neon"),
    ],
)
def test_it_is_one_that_the_library_would_choose(cpuinfo, kernel, tmp_path):
    (tmp_path / "cpuinfo").write_text(cpuinfo + "\n")
    (tmp_path / "ask.cmake").write_text(
        f'include("{MODULE}")\n'
        '_sinkwell_native_kernel(cpuinfo found)\nfile(WRITE found "${found}")'
    )
    subprocess.run(["cmake", "-P", "ask.cmake"], cwd=tmp_path, check=True)
    assert (tmp_path / "found").read_text() == kernel
