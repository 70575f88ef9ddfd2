"""`sinkwell bench --device cuda` on small workloads, with the CPU standing in for a GPU."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import sinkwell as sw
from sinkwell.bench.cuda import inputs, own, peers, session, timers
from sinkwell.bench.cuda.results import Report, Setup, Timed
from sinkwell.bench.cuda.runner import Runner
from sinkwell.bench.cuda.tables import to_markdown
from sinkwell.bench.cuda.targets import verdicts
from sinkwell.bench.cuda.workloads import STUDIES
from sinkwell.bench.results import Result
from sinkwell.bench.storage import Storage
from sinkwell.cli import main
from sinkwell.cli.bench import on_gpu


class StandIn:
    """Like a graph, its replay of a step does what the capture only noted, on the same tensors."""

    name = tensors = "cpu"
    processor, kernel, l2_bytes = "Stand-in (sm_90)", "mma", 1000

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
    keys = 70 if work.queries > 1 else 100
    shape = {"heads": 4, "kv_heads": 2, "head_dim": 32, "layers": min(work.layers, 2)}
    return replace(
        work, **shape, queries=min(work.queries, keys), keys=(keys,) * len(work.keys[:3])
    )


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
    for name, workloads in STUDIES.items():
        monkeypatch.setitem(STUDIES, name, tuple(map(shrunk, workloads)))

    def run(flags=""):
        status = main(f"bench --device cuda --repeats 2 --json r.json {flags}".split())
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
    given = inputs.Inputs(shrunk(STUDIES[study][0]), "cpu")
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


def judged(study, own_seconds, peer_seconds=(), setting="bf16"):
    """For a workload of 3e9 bytes and 6e11 operations, on a device that moves 3e12 a second."""
    width = str(Storage.of(setting).width)
    mine = [Result("w", name, setting, width, [s], 0) for name, s in own_seconds.items()]
    theirs = [Result("w", name, "", "16", [s], 0) for name, s in dict(peer_seconds).items()]
    probes = {"sum": 2e12, "copy": 3e12} if study.startswith("decode") else {}
    timed = Timed(study, "w", 6e11, dict.fromkeys([setting, "bf16"], 3e9), probes, mine, theirs)
    report = Report(Setup("0", "", "mma", "", 0, 1), [timed])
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
    (prefill,), (single,) = STUDIES["prefill"], STUDIES["decode-16k"]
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
        "--workloads replay --through flash_attn",
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(bench, flags):
    status, out, err, _ = bench(flags)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert flags.split()[0] in err
