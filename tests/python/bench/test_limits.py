"""The counts and the probes behind the limit."""

import re
from dataclasses import replace

import numpy as np
import pytest

import sinkwell as sw
from driver import python
from sinkwell.bench import _native, machine
from sinkwell.bench.machine import READ, Machine, factor_bytes, limit
from sinkwell.bench.storage import NAMES, Storage
from sinkwell.bench.workloads import STUDIES, Workload

BF16 = Storage.of("bf16")


def main(name):
    [work] = STUDIES[name].workloads
    return work


@pytest.mark.parametrize(
    ("name", "pairs", "per_pair", "size"),
    [
        ("decode-16k", 16_384, 32 * 256, 16_384 * 4_096),
        ("verify-8", 8 * 8_192 - 28, 32 * 256, 8_192 * 4_096),
        ("prefill", 512 * 3_584 + 512 * 513 // 2, 32 * 256, 4_096 * 4_096),
        ("decode-window", 128, 64 * 128, 128 * 2_048),
        ("prefill-window", 512 * 1_024, 8 * 512, 1_535 * 4_096),
        ("decode-mqa", 8_192, 128 * (576 + 512), 8_192 * 576 * 2),
    ],
)
def test_only_visible_keys_count(name, pairs, per_pair, size):
    assert sum(main(name).operations()) == 2 * pairs * per_pair
    assert main(name).visible_bytes(BF16) == size


def test_a_node_counts_its_ancestors_and_no_other_draft():
    tree = Workload("tree", 1, 1, 1, queries=4, keys=(14,), parents=(-1, 0, 0, 2))
    assert tree.operations() == (2 * (11 + 12 + 12 + 13),) * 2


def test_the_drafts_really_branch_and_the_batch_spans_its_lengths():
    chain, tree = STUDIES["tree"].workloads
    assert len(tree.parents) == chain.queries == 32
    assert len(set(range(32)) - set(tree.parents)) >= 12  # leaves
    assert len(tree.accepted) == chain.accepted == max(sw.Tree(tree.parents).depths) + 1
    keys = main("decode-batch").keys
    assert (len(keys), min(keys), max(keys)) == (32, 64, 4_096)


@pytest.mark.parametrize("name", NAMES)
def test_the_bytes_are_those_that_a_cache_holds(name):
    work = Workload("", 2, 2, 64, queries=1, keys=(256,))
    cache = sw.Cache([work.layer(Storage.of(name))])
    sequence, x = cache.new_sequence(), np.ones((256, 2, 64), np.float32)
    with cache.step({sequence: 256}) as step:
        sw.attention(step=step, layer=0, query=x, key=x, value=x)
    assert work.visible_bytes(Storage.of(name)) == cache.bytes_in_use


def test_the_limit_is_the_slower_of_memory_and_arithmetic():
    # 32,000 bytes in bf16, and 32,000 operations each on keys and on values.
    work = Workload("", 2, 1, 64, queries=1, keys=(125,), cold=True)
    found = limit(work, BF16, {READ: 8_000, "bf16": 32_000})
    assert (found.seconds, found.bound) == (4, "memory")
    found = limit(work, BF16, {READ: 8_000, "bf16": 8_000})
    assert (found.seconds, found.bound) == (8, "arithmetic")
    assert limit(replace(work, cold=False), BF16, {READ: 1, "bf16": 32_000}).seconds == 2
    rates = {READ: 1e9, "bf16": 32_000, "f32": 6_400}
    assert limit(work, Storage("bf16", "f32"), rates).seconds == 1 + 5


@pytest.mark.parametrize("peak", _native.peaks(), ids=lambda peak: peak.name)
def test_a_peak_loop_does_the_products_that_it_claims(peak):
    factors = factor_bytes(np.full(128, 3, np.float32), peak.factors)
    sums = np.frombuffer(peak.run(factors, 5, 3, 2), "i4" if peak.factors == "int8" else "f4")
    assert sums.sum() == 3 * 3 * 5 * peak.operations / 2


@pytest.mark.parametrize(("streams", "ahead"), machine.READ_PATTERNS)
def test_the_bandwidth_probe_reads_every_word_once(streams, ahead):
    words = np.random.default_rng(0).integers(2**64, size=3 * _native.CHUNK_WORDS, dtype=np.uint64)
    assert _native.read(words, streams, ahead, 2) == int(words.sum())


def test_each_storage_gets_the_fastest_instruction_that_holds_it_exactly(monkeypatch):
    class Peak:
        operations = 1

        def __init__(self, name):
            self.name, self.factors, self.run = name, name.split()[0], lambda *_: None

    rates = {"f32 narrow": 1, "f32 wide": 2, "bf16 dot": 3, "int8 dot": 4}
    monkeypatch.delenv("SINKWELL_ISA", raising=False)
    monkeypatch.setattr(_native, "peaks", lambda: [Peak(name) for name in rates])
    found = Machine(1, 1)

    def chosen():
        found.trials = rates
        names = ("f32", "f16", "bf16", "fp8", "int8", "int4")
        return [found.probes(main("prefill"), Storage.of(name))[name].name for name in names]

    assert chosen() == ["f32 wide"] * 2 + ["bf16 dot"] * 2 + ["int8 dot"] * 2
    rates["bf16 dot"] = 1.5
    assert chosen() == ["f32 wide"] * 4 + ["int8 dot"] * 2


def test_every_kernel_and_every_probe_is_in_the_table_of_instruction_sets():
    assert set(sw.info()["isas"]) <= set(machine.KERNELS)
    known = set().union(*map(machine.instructions_of, machine.KERNELS))
    assert {peak.name for peak in _native.peaks()} <= known
    assert not any(re.search("512|dot", name) for name in machine.instructions_of("avx2"))


def test_a_forced_kernel_is_held_to_its_own_peaks():
    code = "from sinkwell.bench.machine import Machine; print(*Machine(1, 1).trials, sep=';')"
    assert python(code, SINKWELL_ISA="portable") in ("SSE multiply and add", "NEON FMA")
