"""Threads, forks, kernels and resident memory, each in an interpreter of its own."""

import os

import pytest

import sinkwell as sw
from driver import python

THREADS = "import sinkwell; print(sinkwell.info()['threads'])"
linux_only = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


def test_the_default_thread_count_follows_omp_num_threads():
    assert python(THREADS, OMP_NUM_THREADS="1") == "1"


@linux_only
def test_the_default_thread_count_follows_affinity_even_after_import():
    pin = "import os, sinkwell; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert python(pin + THREADS) == "1"


def test_binding_openmp_threads_to_cpus_does_not_lower_the_count():
    assert python(THREADS, OMP_PROC_BIND="true") == python(THREADS)


def test_set_threads_overrides_the_default_until_none():
    default = sw.info()["threads"]
    sw.set_threads(default + 3)
    assert sw.info()["threads"] == default + 3
    sw.set_threads(None)
    assert sw.info()["threads"] == default


@linux_only
@pytest.mark.parametrize(
    "parent",
    ["compute()", "import torch; torch.set_num_threads(2); torch.ones(1 << 22).exp()"],
    ids=["after sinkwell's threads", "after PyTorch's threads, before importing sinkwell"],
)
def test_a_forked_child_still_computes(parent):
    code = f"""
        import os, signal
        def compute():
            import driver, sinkwell
            sinkwell.set_threads(2)
            return driver.attend(*driver.random_qkv(500)).tobytes()
        {parent}
        reading, writing = os.pipe()
        if os.fork() == 0:
            signal.alarm(60)
            os.fdopen(writing, "wb", 0).write(compute())
            os._exit(0)
        os.close(writing)
        print(os.fdopen(reading, "rb").read() == compute())
    """
    assert python(code) == "True"


@linux_only
def test_a_step_that_runs_out_of_memory_changes_nothing():
    code = """
        import resource, sinkwell as sw
        cache = sw.Cache([sw.Layer(8, 128)])
        sequence = cache.new_sequence()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, -1))
        try:
            cache.step({sequence: 2**18})
        except sw.CapacityError as error:
            print(error.shortfall > 2**29, cache.bytes_in_use, cache.step({sequence: 1}).positions)
    """
    assert python(code) == "True 0 [0]"


def test_sinkwell_isa_forces_a_kernel_or_says_why_not():
    code = """
        import sinkwell as sw
        try:
            print(sw.info()["isa"])
        except sw.DeviceError as error:
            print(error)
    """
    for isa in sw.info()["isas"]:
        assert python(code, SINKWELL_ISA=isa) == isa
    assert "this machine runs only: portable" in python(code, SINKWELL_ISA="mmx")


@linux_only
def test_trim_shrinks_the_process_around_the_pages_that_live():
    code = """
        import os, pathlib, numpy as np, sinkwell as sw
        def resident():
            pages = pathlib.Path("/proc/self/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGESIZE")
        cache = sw.Cache([sw.Layer(8, 128, storage="f32")])
        x = np.ones((64, 8, 128), np.float32)
        first = cache.new_sequence()
        with cache.step({first: 64}) as step:
            sw.attention(step=step, layer=0, query=x, key=x, value=x)
        saved = first.to_bytes()
        sequences = [cache.load(saved) for _ in range(128)]  # of half a MiB each
        sequences = sequences[::16]
        before = resident()
        cache.trim()
        print((before - resident()) >> 20, all(s.to_bytes() == saved for s in sequences))
    """
    freed, intact = python(code).split()
    assert int(freed) >= 55, "120 free pages are 60 MiB"
    assert intact == "True"
