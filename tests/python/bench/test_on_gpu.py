"""`sinkwell bench` for a GPU on small workloads, with the CPU standing in for the device."""

import itertools
import json
import re
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import sinkwell as sw
from sinkwell.bench.gpu import inputs, own, peers, session, timers
from sinkwell.bench.gpu.results import Report, Setup, Timed
from sinkwell.bench.gpu.runner import Runner
from sinkwell.bench.gpu.tables import to_markdown
from sinkwell.bench.gpu.targets import verdicts
from sinkwell.bench.gpu.workloads import STUDIES
from sinkwell.bench.results import Result
from sinkwell.bench.storage import Storage
from sinkwell.cli import main
from sinkwell.cli.bench import on_gpu


class StandIn:
    """Like a graph, its replay of a step does what the capture only noted, on the same tensors."""

    name = tensors = "cpu"
    processor, kernel, l2_bytes = "Stand-in (sm_90)", "mma", 1000
    has_graphs = True

    def __init__(self):
        self.noted, self.step = None, None

    def wait(self):
        pass

    def release_memory(self):
        pass

    def seconds(self, call, times):
        start = time.perf_counter()
        for _ in range(times):
            call()
        return time.perf_counter() - start

    def capture(self, call):
        noted = self.noted = []
        call()
        self.noted = None
        if noted:
            return lambda: [sw.attention(**each | {"step": self.step}) for each in noted]
        return call

    def attention(self, **arguments):
        return sw.attention(**arguments) if self.noted is None else self.noted.append(arguments)

    def replay(self, step, launch):
        self.step = step
        launch()


def shrunk(work):
    keys = 70 if work.queries == work.keys[0] else 100
    queries = keys if work.queries == work.keys[0] else min(work.queries, 5)
    shape = {"heads": 4, "kv_heads": 2, "head_dim": 32, "layers": min(work.layers, 2)}
    return replace(work, **shape, queries=queries, keys=(keys,) * len(work.keys[:3]))


@pytest.fixture
def gpu(monkeypatch):
    gpu = StandIn()
    monkeypatch.setattr(on_gpu, "Gpu", lambda name: gpu)
    monkeypatch.setattr(own, "attention", gpu.attention)
    monkeypatch.setattr(sw.Step, "record", lambda step: "recording", raising=False)
    monkeypatch.setattr(sw.Step, "replay", lambda s, _, go: gpu.replay(s, go), raising=False)
    monkeypatch.setattr(session, "PROBE_BYTES", 4096)
    monkeypatch.setattr(inputs, "REFERENCE_ROWS", 32)
    monkeypatch.setattr(own, "PIECE", 40)
    return gpu


@pytest.fixture
def bench(gpu, monkeypatch, tmp_path, capsys):
    """Returns the status, stdout, stderr, and the workloads in the JSON by name."""
    monkeypatch.chdir(tmp_path)
    for studies in STUDIES.values():
        for name, workloads in studies.items():
            few = [w for w in workloads if name != "sglang" or re.search("b8-.*kv4-d64", w.name)]
            monkeypatch.setitem(studies, name, tuple(map(shrunk, few)))

    def run(flags="", device="cuda"):
        status = main(f"bench --device {device} --repeats 2 --json r.json {flags}".split())
        file = tmp_path / "r.json"
        found = json.loads(file.read_text())["workloads"] if file.exists() else []
        return status, *capsys.readouterr(), {each["name"]: each for each in found}

    return run


def names(results):
    return {(result["contender"], result["setting"]) for result in results}


def test_a_whole_run_judges_all_four_targets(bench, tmp_path):
    status, out, err, found = bench("--markdown r.md")
    assert status == 0, err
    assert list(found) == ["decode-128x8k", "decode-16k", "prefill-8k", "replay-1", "replay-32"]
    ways = ("cache", "cache, replayed")
    decoding = {(way, storage) for way in ways for storage in ("bf16", "fp8", "int8")}
    assert names(found["decode-128x8k"]["own"]) == decoding | {("flash_attn", "bf16")}
    assert names(found["replay-32"]["own"]) == {(way, "bf16") for way in ways}
    for name in ("decode-128x8k", "decode-16k", "prefill-8k"):
        assert [peer["contender"] for peer in found[name]["peers"]] == ["flash"]
        assert all(len(result["samples"]) == 2 for result in found[name]["own"])
    assert set(found["decode-16k"]["probes"]) == {"sum", "copy"}
    for text in (out, (tmp_path / "r.md").read_text()):
        assert "Stand-in (sm_90), with the mma kernel" in text
        assert text.count("90% of the bandwidth") == 3
        assert text.count("ahead of flash") == text.count("under 20 us on the host") == 2
        assert "600 TFLOP/s" in text
        # The CPU has no cuDNN, which must not pass for a win.
        assert "cuDNN, by head, enable_gqa" in text
        assert "ahead of cuDNN" not in text


@pytest.mark.parametrize("study", ["decode-batch", "prefill"])
def test_every_setting_of_a_peer_computes_the_workload(gpu, study):
    given = inputs.Inputs(shrunk(STUDIES["cuda"][study][0]), "cpu")
    settings = peers.settings(gpu, given, "flash")
    assert len(settings) == 4
    for make in settings.values():
        assert given.difference(make().outputs()) < 6e-3


def test_a_peer_runs_at_its_fastest_setting_that_is_right(bench, monkeypatch):
    real = peers._runner

    def runner(gpu, given, backend, order, group):
        made = real(gpu, given, backend, order, group)
        if order == peers.BY_TOKEN and group == peers.GROUPED:
            return replace(made, call=lambda: None)
        if order == peers.BY_HEAD and group == peers.FOLDED:
            return made
        return replace(made, call=lambda: (made.call(), slow.append(1)))

    slow = []
    monkeypatch.setattr(peers, "_runner", runner)
    monkeypatch.setattr(
        StandIn,
        "seconds",
        lambda _, call, times: (slow.clear(), call(), times * (1 + len(slow)))[2] / 1e3,
    )
    status, out, _, found = bench("--workloads decode-16k --storage bf16")
    assert (status, names(found["decode-16k"]["peers"])) == (
        0,
        {("flash", "by head, group folded")},
    )
    assert "differs from attention in float32 by nan" in out
    # A millisecond for a step of two layers.
    assert found["decode-16k"]["peers"][0]["samples"] == [5e-4] * 2


def test_a_replay_that_writes_nothing_fails_the_run_and_the_rest_is_shown(bench, gpu, monkeypatch):
    def replay(step, launch):
        for layer in range(2):
            rows = torch.zeros(1, 2, 32)
            sw.attention(step=step, layer=layer, query=rows, key=rows, value=rows)

    monkeypatch.setattr(gpu, "replay", replay)
    status, out, err, found = bench("--workloads decode-16k --storage bf16")
    assert (status, found) == (1, {})
    assert "wrong for decode-16k through cache, replayed, bf16" in err
    assert "ahead of flash" in out


def test_a_workload_that_does_not_fit_costs_only_itself(bench, monkeypatch):
    def fitting(work, device):
        if len(work.keys) > 1:
            raise torch.OutOfMemoryError
        return inputs.Inputs(work, device)

    monkeypatch.setattr(session, "Inputs", fitting)
    status, out, _, found = bench("--workloads decode-batch prefill --peers none --through cache")
    assert (status, list(found), found["prefill-8k"]["peers"]) == (0, ["prefill-8k"], [])
    assert "too little memory" in out
    assert bench("--workloads decode-batch")[0] == 1


def test_cold_layers_exceed_the_l2_cache_in_every_storage(bench, gpu, monkeypatch):
    gpu.l2_bytes, seen = 20_000, []
    monkeypatch.setattr(session, "Inputs", lambda w, d: seen.append(w) or inputs.Inputs(w, d))
    assert bench("--workloads decode-16k --storage int4 --peers none --through cache")[0] == 0
    assert seen[0].layers * seen[0].visible_bytes(Storage.of("int4")) >= 80_000


def test_the_hosts_time_leaves_out_the_wait_for_the_device_and_the_rewind(monkeypatch):
    clock = SimpleNamespace(now=0)

    def taking(seconds):
        return lambda: setattr(clock, "now", clock.now + seconds)

    monkeypatch.setattr(timers, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    timer = timers.HostTimer(SimpleNamespace(wait=taking(100)), Runner(taking(3), list, taking(50)))
    assert timer.sample() == 3


def judged(study, own_seconds, peer_seconds=(), setting="bf16", kernel="mma"):
    """For a workload of 3e9 bytes and 6e11 operations, on a device that moves 3e12 a second."""
    width = str(Storage.of(setting).width)
    mine = [Result("w", name, setting, width, [s], 0) for name, s in own_seconds.items()]
    theirs = [Result("w", name, "", "16", [s], 0) for name, s in dict(peer_seconds).items()]
    probes = {"sum": 2e12, "copy": 3e12} if study.startswith("decode") else {}
    timed = Timed(study, "w", 6e11, dict.fromkeys([setting, "bf16"], 3e9), probes, mine, theirs)
    report = Report(Setup("0", "", kernel, "", 0, 1), [timed])
    assert all(f"| {verdict.measured} |" in to_markdown(report) for verdict in verdicts(report))
    return [(verdict.measured, verdict.met) for verdict in verdicts(report)]


def test_the_verdicts_follow_from_the_times():
    eager, replayed = session.EAGER, session.GRAPH
    assert judged("decode-batch", {eager: 2e-3, replayed: 1.1e-3}) == [("90.9%", True)]
    assert judged("decode-batch", {eager: 1.25e-3, "flash_attn": 1e-3}, (), "fp8") == [
        ("80.0%", False)
    ]
    rivals = {"flash": 2e-3, "cuDNN": 0.6e-3}
    assert judged("decode-16k", {replayed: 1e-3}, rivals) == [("2.00x", True), ("0.60x", False)]
    assert judged("decode-16k", {replayed: 1e-3}, rivals, "fp8") == []
    assert judged("prefill", {eager: 0.8e-3}, rivals)[:2] == [
        ("750 TFLOP/s", True),
        ("2.50x", True),
    ]
    assert judged("prefill", {eager: 1.2e-3}) == [("500 TFLOP/s", False)]
    assert judged("replay", {eager: 1e-6, replayed: 21e-6}) == [("21 us", False)]
    assert judged("replay", {replayed: 19e-6}) == [("19 us", True)]


def test_the_workloads_are_those_of_the_targets():
    (prefill,), (single,) = STUDIES["cuda"]["prefill"], STUDIES["cuda"]["decode-16k"]
    assert sum(prefill.operations()) == 4 * 32 * 128 * (8192 * 8193 // 2)
    assert single.visible_bytes(Storage.of("bf16")) == 2 * 16384 * 8 * 128 * 2


@pytest.mark.parametrize(
    "flags",
    [
        "--threads 2",
        "--ggml build",
        "--plot r.png",
        "--peers openvino",
        "--through paged",
        "--workloads tree",
        "--workloads sglang",
        "--peers sgl_kernel",
        "--workloads replay --through flash_attn",
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(bench, flags):
    status, out, err, _ = bench(flags)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert flags.split()[0] in err


@pytest.fixture
def xpu(gpu, monkeypatch):
    gpu.kernel, gpu.has_graphs, gpu.capture = "sycl", False, None
    monkeypatch.setitem(sys.modules, "sgl_kernel.flash_attn", None)


def test_a_run_on_xpu_needs_no_graph_and_judges_only_decoding(bench, xpu):
    status, out, err, found = bench("--storage bf16", "xpu")
    assert status == 0, err
    assert len(found) == 7
    for name, timed in found.items():
        assert names(timed["own"]) == {("cache", "bf16"), ("flash_attn", "bf16")}
        assert [peer["contender"] for peer in timed["peers"]] == ["sdpa"] * ("sinks" not in name)
    assert out.count("85% of the bandwidth") == 4
    for words in ("Targets for an Intel GPU", "it has no sinks", "cannot be imported"):
        assert words in out
    assert "ahead of" not in out


def test_sgl_kernel_is_timed_where_it_takes_the_case(bench, xpu, monkeypatch):
    def attend(
        q,
        k,
        v,
        *,
        cache_seqlens,
        page_table,
        cu_seqlens_q,
        max_seqlen_q,
        max_seqlen_k,
        sinks,
        causal,
    ):
        if k.shape[1] == 64 or (sinks is not None and causal):
            raise RuntimeError("not in this stand-in")
        assert cu_seqlens_q.dtype == cache_seqlens.dtype == page_table.dtype == torch.int32
        assert cu_seqlens_q.tolist() == [i * max_seqlen_q for i in range(4)]
        assert max_seqlen_k == 100
        assert sinks is None or sinks.dtype == q.dtype
        options = {"cache_seqlens": cache_seqlens, "page_table": page_table, "sinks": sinks}
        batch = q.unflatten(0, (-1, max_seqlen_q))
        return own.flash_attn_with_kvcache(batch, k, v, causal=causal, **options).flatten(0, 1)

    module = SimpleNamespace(flash_attn_with_kvcache=attend)
    monkeypatch.setitem(sys.modules, "sgl_kernel.flash_attn", module)
    flags = "--workloads sglang --peers sgl_kernel --through cache --storage bf16"
    status, out, err, found = bench(flags, "xpu")
    assert status == 0, err
    ran = {("sgl_kernel", "pages of 128")}
    assert [names(timed["peers"]) for timed in found.values()] == [ran, ran, ran, set()]
    assert "not in this stand-in" in out


def test_naming_sgl_kernel_without_it_is_an_error(bench, xpu):
    status, out, err, _ = bench("--peers sgl_kernel", "xpu")
    assert (status, out) == (1, "")
    assert "cannot be imported" in err


def test_a_cache_that_ignores_sinks_fails_the_run(bench, xpu, monkeypatch):
    monkeypatch.setattr(own, "attention", lambda **call: sw.attention(**call | {"sinks": None}))
    status, _, err, _ = bench(
        "--workloads sglang --peers none --through cache --storage bf16", "xpu"
    )
    assert (status, err.count("+sinks through cache"), err.count("through cache")) == (1, 2, 2)


def test_decoding_on_xpu_must_reach_85_percent():
    for seconds, verdict in ((1.16e-3, ("86.2%", True)), (1.19e-3, ("84.0%", False))):
        assert judged("decode-16k", {session.EAGER: seconds}, kernel="sycl") == [verdict]


def test_the_shapes_are_those_that_sglangs_users_time():
    works = STUDIES["xpu"]["sglang"]
    shapes = {(len(w.keys), w.queries, w.kv_heads, w.head_dim, w.sinks) for w in works}
    assert shapes == set(
        itertools.product((1, 8, 16), (1, 128), (4, 8), (64, 128, 256, 512), (False, True))
    )
    assert {(w.heads, *set(w.keys)) for w in works} == {(16, 4096)}
    assert len({w.name for w in works}) == 96


@pytest.mark.parametrize(
    ("device", "flags"),
    [("xpu", "--workloads replay"), ("cpu", "--workloads sglang"), ("cpu", "--peers sgl_kernel")],
)
def test_what_is_for_another_device_is_refused(bench, device, flags):
    status, out, err, _ = bench(flags, device)
    assert (status, out) == (1, "")
    assert flags in err
    assert "--device xpu" in err
