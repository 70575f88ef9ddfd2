"""`sinkwell bench`, on small copies of its workloads."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.image import imread

from driver import python
from sinkwell.bench import own_cache, session
from sinkwell.bench.peers import torch_sdpa
from sinkwell.bench.runner import Runner
from sinkwell.bench.storage import NAMES
from sinkwell.bench.workloads import MAIN_WORKLOADS, STUDIES
from sinkwell.cli import main
from sinkwell.cli.bench import on_cpu as command


def shrunk(work):
    queries = min(work.queries, 32)
    return replace(
        work,
        heads=4,
        kv_heads=min(work.kv_heads, 2),
        head_dim=64,
        values_in_keys=work.values_in_keys and 32,
        queries=queries,
        keys=tuple(queries + 40 + keys // 1000 for keys in work.keys[:3]),
        window=work.window and 20,
        layers=min(work.layers, 2),
    )


@pytest.fixture
def bench(monkeypatch, tmp_path, capsys):
    """Returns the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "cold_bytes", lambda: 100_000)
    for name, study in STUDIES.items():
        workloads = tuple(map(shrunk, study.workloads))
        monkeypatch.setitem(STUDIES, name, replace(study, workloads=workloads))

    def run(flags):
        try:
            status = main(["bench", "--threads", "1", "--repeats", "2", *flags.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_a_whole_run_covers_every_workload_storage_and_peer(bench, tmp_path):
    status, out, err = bench(
        f"--ggml {sys.prefix}/llama.cpp/build --json r.json --markdown r.md --plot r.png"
    )
    assert status == 0, err
    assert "9/9 context" in err
    report = json.loads((tmp_path / "r.json").read_text())
    ran = {(r["workload"], r["contender"], r["setting"]): r for r in report["results"]}
    for workload in MAIN_WORKLOADS:
        assert all((workload, "cache", storage) in ran for storage in NAMES)
        speedups = ran[workload, "cache", "bf16"]["speedups"]
        assert set(speedups) == {"torch", "onnxruntime", "openvino", "ggml"}
    for key in ("tree-32 cache", "window-256k cache", "decode-window c++", "prefill paged"):
        assert (*key.split(), "bf16") in ran
    assert ("decode-batch", "flash_attn+sinks", "bf16") in ran
    assert ("decode-16k", "flash_attn+small_pages", "bf16") in ran
    reads = [rates for name, rates in report["rates"].items() if name.startswith("read ")]
    assert len(reads) > 1
    assert report["rates"]["read"] == np.max(reads, 0).tolist()
    assert all(len(result["samples"]) == 2 for result in ran.values())
    assert set(report["geometric_means"]) == set(NAMES)

    markdown = (tmp_path / "r.md").read_text()
    for verdict in report["targets"]:
        assert verdict["target"] in out
        assert f"| {verdict['measured']} | {'met' if verdict['met'] else 'missed'} |" in markdown
    assert {"10x the context", "tree-32"} <= {verdict["subject"] for verdict in report["targets"]}
    assert imread(tmp_path / "r.png").std() > 0


def test_filters_choose_what_runs_and_a_peer_says_what_it_cannot_do(bench, tmp_path):
    flags = "--workloads prefill --storage f32,bf16 f32 --peers torch --through cache"
    status, out, _ = bench(f"{flags} --json r.json")
    assert status == 0
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    ran = {(result["contender"], result["width"]) for result in results}
    assert ran == {("cache", "32,16"), ("cache", "32"), ("torch", "32")}
    assert "SDPA takes keys and values of one float type" in out


def test_what_does_not_fit_in_memory_together_keeps_its_peers(bench, monkeypatch):
    monkeypatch.setattr(session, "GROUP_BYTES", 1)
    groups, interleave = [], session.interleave
    monkeypatch.setattr(
        session,
        "interleave",
        lambda timers, *rest: groups.append(len(timers)) or interleave(timers, *rest),
    )
    assert bench("--workloads decode-mqa --storage f16 f32 bf16 --peers torch")[0] == 0
    # f16, bf16 and PyTorch, and then f32 and PyTorch.
    assert groups == [3, 2]


@pytest.mark.parametrize("wrong", [0.0, np.nan])
def test_a_wrong_output_is_never_timed(bench, monkeypatch, tmp_path, wrong):
    def broken(inputs):
        return Runner(lambda: None, lambda: np.full_like(inputs.query, wrong))

    monkeypatch.setattr(torch_sdpa, "_runner", lambda dtype, folded, inputs: broken(inputs))
    status, out, _ = bench("--workloads verify-8 --storage f32 --peers torch --json r.json")
    assert status == 0
    assert "its output differs from sinkwell's" in out
    assert len(json.loads((tmp_path / "r.json").read_text())["results"]) == 1

    monkeypatch.setattr(own_cache, "from_cpp", lambda inputs, storage: broken(inputs))
    status, out, err = bench("--workloads verify-8 decode-window --peers none --json kept.json")
    assert status == 1
    assert "decode-window through c++" in err
    assert "verify-8" in out
    assert not (tmp_path / "kept.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workloads decode", "decode-16k"),
        ("--storage f32,q4", "is not one of f32, f16, bf16"),
        ("--peers jax", "onnxruntime"),
        ("--peers none torch", "beside other names"),
        ("--peers ggml", "--ggml DIR"),
        ("--peers vllm", "not installed (it takes vLLM's CPU build"),
        ("--ggml .", "there is no libggml-base.so in ."),
        ("--ggml damaged", "cannot use the build in damaged"),
        ("--workloads tree --through c++", "runs only decode-window"),
        ("--workloads replay", "only for a GPU"),
        ("--device gpu", "cuda:N"),
        ("--repeats 0", "from 1 to 1000"),
        ("--json missing/r.json", "there is no folder missing"),
        ("--markdown .", "it is a folder"),
        ("--plot r.txt", "must end in one of .png"),
        ("--json r --markdown ./r", "different files"),
    ],
)
def test_bad_flags_are_refused_before_any_work(bench, monkeypatch, tmp_path, flags, message):
    (tmp_path / "damaged").mkdir()
    for name in ("base", "cpu"):
        (tmp_path / "damaged" / f"libggml-{name}.so").write_text("not a library")
    monkeypatch.setattr(session, "Machine", None)
    status, out, err = bench(flags)
    assert status != 0
    assert message in err
    assert (out, err.count("\n")) == ("", 1)


def test_it_runs_without_any_peer_installed():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "onnxruntime", "openvino", "matplotlib"]))
        from sinkwell.cli import main
        sys.exit(main("bench --workloads decode-window --storage bf16 --repeats 1".split()))
    """
    out = python(code)
    assert "not installed (pip install torch)" in out
    assert "decode-window from Python" in out
