"""The counts and the probes behind the limit."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import sinkwell as sw
from driver import python
from sinkwell.bench import _native, bandwidth, machine, memory
from sinkwell.bench.bandwidth import READ
from sinkwell.bench.machine import Machine, factor_bytes, limit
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
    factors = factor_bytes(np.full(_native.FACTOR_BYTES, 3, np.float32), peak.factors)
    sums = np.frombuffer(peak.run(factors, 5, 3, 2), "i4" if peak.factors == "int8" else "f4")
    assert sums.sum() == 3 * 3 * 5 * peak.operations / 2


def test_the_tile_peaks_are_offered_where_pytorch_may_use_tiles():
    tiles = {peak.name for peak in _native.peaks() if peak.on_tiles}
    assert tiles == (machine.KERNELS["amx"][1] if torch.cpu._init_amx() else set())


def test_every_read_pattern_reads_every_word_once():
    words = np.random.default_rng(0).integers(2**64, size=3 * _native.CHUNK_WORDS, dtype=np.uint64)
    sums = {str(p): p.loop.run(words, p.distance, 2) for p in bandwidth.patterns()}
    assert len(sums) == 80
    assert sums == dict.fromkeys(sums, int(words.sum()))


def test_the_bandwidth_is_probed_on_a_kernel_that_does_not_know_huge_pages(monkeypatch):
    monkeypatch.setitem(memory.ADVICE, "huge", 12345)
    assert bandwidth.read_probe(1, 1).read()[READ] > 0


@pytest.fixture
def machine_with(monkeypatch):
    """Makes a machine whose instructions have these rates. A name starts with its factors."""

    def make(rates):
        peaks = [
            SimpleNamespace(
                name=name,
                factors=name.split()[0],
                on_tiles="tiles" in name,
                operations=1,
                run=lambda *_: None,
            )
            for name in rates
        ]
        monkeypatch.delenv("SINKWELL_ISA", raising=False)
        monkeypatch.setattr(_native, "peaks", lambda: peaks)
        made = Machine(1, 1)
        made.trials = rates
        return made

    return make


def test_each_storage_gets_the_fastest_instruction_that_holds_it_exactly(machine_with):
    def chosen(rates):
        found, names = machine_with(rates), ("f32", "f16", "bf16", "fp8", "int8", "int4")
        return [found.probes(main("prefill"), Storage.of(name))[name].name for name in names]

    rates = {"f32 narrow": 1, "f32 wide": 2, "bf16 dot": 3, "int8 dot": 4}
    assert chosen(rates) == ["f32 wide"] * 2 + ["bf16 dot"] * 2 + ["int8 dot"] * 2
    assert chosen(rates | {"bf16 dot": 1.5}) == ["f32 wide"] * 4 + ["int8 dot"] * 2
    tiles = rates | {"bf16 tiles": 30, "int8 tiles": 60}
    assert chosen(tiles) == ["f32 wide"] + ["bf16 tiles"] * 3 + ["int8 tiles"] * 2


def test_f16_has_a_third_of_the_tile_peak_that_was_measured_beside_it(machine_with):
    found = machine_with({"f32 FMA": 2, "bf16 tiles": 30})
    assert (found.has_tiles, found.has_bf16_dot) == (True, False)
    work = main("prefill")
    measured = {found.probes(work, BF16)["bf16"]: 24}
    assert found.limit(work, BF16, measured).peak == pytest.approx(24)
    assert found.limit(work, Storage.of("f16"), measured).peak == pytest.approx(8)


def test_every_kernel_and_every_probe_is_in_the_table_of_instruction_sets():
    assert set(sw.info()["isas"]) <= set(machine.KERNELS)
    known = set().union(*map(machine.instructions_of, machine.KERNELS))
    assert {peak.name for peak in _native.peaks()} <= known
    assert not any(re.search("512|dot", name) for name in machine.instructions_of("avx2"))
    assert not any("AMX" in name for name in machine.instructions_of("avx512bf16"))


def test_a_forced_kernel_is_held_to_its_own_peaks():
    code = "from sinkwell.bench.machine import Machine; print(*Machine(1, 1).trials, sep=';')"
    assert python(code, SINKWELL_ISA="portable") in ("SSE multiply and add", "NEON FMA")
