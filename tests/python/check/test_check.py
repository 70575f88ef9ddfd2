"""`sinkwell check` passes this library, and finds the faults that are put into it here."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import reference
import sinkwell as sw
from sinkwell._check import reference as own_reference
from sinkwell._check import trial
from sinkwell._check.cases import BOUNDS, CASES, SEGMENT, TAIL, Case
from sinkwell._check.devices import InNumPy
from sinkwell._check.findings import CHECKS, examine
from sinkwell._check.tokens import Tokens
from sinkwell.cli import main
from sinkwell.cli.check import run as command

SMALL = Case(sw.Layer(1, 16, window=50, sink_tokens=2), 2, border=128)


@pytest.fixture
def check(monkeypatch, capsys):
    def run(*flags, cases=(SMALL,)):
        monkeypatch.setattr(command, "CASES", cases)
        try:
            status = main(["check", *flags])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def failures(case=SMALL):
    findings = examine(case, InNumPy())
    assert sorted([*findings.passed, *findings.failed]) == sorted(CHECKS)
    return set(findings.failed)


def spoil(monkeypatch, change):
    """`change` gets the output, the lse and the arguments of each call whose results count."""

    def attention(**arguments):
        results = sw.attention(**arguments)
        if arguments.get("return_lse"):
            change(*results, SimpleNamespace(**arguments))
        return results

    monkeypatch.setattr(trial, "attention", attention)


def flip_last_bit(array):
    array.view(np.uint32)[..., -1] ^= 1


def test_every_case_passes_on_the_cpu_without_any_extra(check, monkeypatch):
    for module in ("torch", "rich"):
        monkeypatch.setitem(sys.modules, module, None)
    status, out, err = check(cases=CASES)
    assert (status, err) == (0, "")
    assert f"with the {sw.info()['isa']} kernel" in out
    assert command.processor_name().split()[0] in out
    total = len(CHECKS) * (len(CASES) - 1)  # NumPy has no bf16
    assert out.split().count("ok") == total
    assert f"{total} of {total} checks passed" in out


def test_the_cases_have_every_storage_and_cross_a_segment():
    assert {name for case in CASES for name in case.storages} == set(BOUNDS)
    for case in CASES:
        first, last = (case.tokens - case.layer.sink_tokens - back for back in (TAIL, 1))
        assert first // SEGMENT < last // SEGMENT


def test_the_bounds_are_those_of_the_manual():
    page = (Path(__file__).parents[3] / "docs/reference/limits.md").read_text()
    names, bounds = (
        re.search(rf"^\| {row} \|(.*)\|$", page, re.MULTILINE)[1].split("|")
        for row in ("storage", "error over 2,048 keys")
    )
    assert {name.strip(): float(bound) for name, bound in zip(names, bounds, strict=True)} == BOUNDS


@pytest.mark.parametrize("case", CASES[8:14], ids=str)
def test_its_reference_agrees_with_that_of_the_tests(case):
    tokens, last = Tokens(case), case.tokens - 1
    options = {"softcap": case.softcap, "sinks": tokens.sinks, "alibi_slopes": tokens.slopes}
    wanted = reference.attend_row(
        case.layer, tokens.query, tokens.key, tokens.value, last, **options
    )
    for found, expected in zip(own_reference.attend(case, tokens, last), wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("part", ["out", "lse"])
@pytest.mark.parametrize("positions", [range(TAIL), range(SMALL.tokens - 20, SMALL.tokens)])
def test_an_error_that_is_always_the_same_fails_only_accuracy(monkeypatch, part, positions):
    def change(out, lse, call):
        (out if part == "out" else lse)[np.isin(call.step.positions, positions)] *= 1.03

    spoil(monkeypatch, change)
    assert failures() == {"accuracy"}


def test_one_result_that_is_never_written_fails_accuracy(monkeypatch):
    def attention(out=None, **arguments):
        results = sw.attention(**arguments)
        if out is None:
            return results
        written = arguments["step"].positions != 103
        out[written] = results[0][written]
        return out, results[1]

    monkeypatch.setattr(trial, "attention", attention)
    assert "position 103 is not finite" in examine(SMALL, InNumPy()).failed["accuracy"]


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize(
    ("when", "expected"),
    [
        (lambda positions: len(positions) == 64, {"chunks"}),
        (lambda positions: positions.tolist() == [130], {"chunks"}),
        (lambda positions: np.ptp(positions) > 2 * len(positions), {"batch", "NaN"}),
    ],
    ids=["a chunk", "decoding at a border", "a batch"],
)
def test_one_bit_that_depends_on_the_step_is_found(monkeypatch, when, expected, part):
    spoil(monkeypatch, lambda *all_: when(all_[2].step.positions) and flip_last_bit(all_[part]))
    assert failures() == expected


def keeps_one_more(real):
    return lambda step, each, kept: real(step, each, kept + 1 if isinstance(kept, int) else kept)


def keeps_a_wrong_sibling(real):
    def accept(step, each, kept):
        real(step, each, kept if isinstance(kept, int) else [*kept[:-1], kept[-1] - 2])

    return accept


@pytest.mark.parametrize(
    ("owner", "method", "faulty", "expected"),
    [
        (sw.Step, "accept", keeps_one_more, {"drafts", "NaN"}),
        (sw.Step, "accept", keeps_a_wrong_sibling, {"trees", "NaN"}),
        (sw.Sequence, "rewind", lambda real: lambda each, n: real(each, n - 1), {"rewind", "NaN"}),
        (sw.Sequence, "fork", lambda real: lambda each: each, {"fork"}),
        (
            sw.Sequence,
            "to_bytes",
            lambda real: lambda each: each.rewind(1) or real(each),
            {"saved"},
        ),
    ],
)
def test_a_fault_in_the_cache_fails_its_own_check(monkeypatch, owner, method, faulty, expected):
    monkeypatch.setattr(owner, method, faulty(getattr(owner, method)))
    assert failures() == expected


@pytest.mark.parametrize("behind_the_window", [False, True])
def test_a_nan_that_leaks_through_a_zero_weight_fails_only_that_check(
    monkeypatch, behind_the_window
):
    def change(out, lse, call):
        if np.isnan(call.value).any() and (len(out) > SMALL.layer.window) == behind_the_window:
            out[-1 if behind_the_window else 0] = np.nan

    spoil(monkeypatch, change)
    assert failures() == {"NaN"}


def test_a_failure_is_reported_with_its_place_and_the_rest_still_runs(check, monkeypatch):
    spoil(monkeypatch, lambda out, _, call: out.shape[:2] == (64, 2) and flip_last_bit(out[3]))
    status, out, err = check(cases=(SMALL, replace(SMALL, heads=3)))
    assert (status, out.count("FAIL")) == (1, 1)
    assert "chunks: 1 of a step's 64 tokens differ" in out
    assert "The first is at position 11." in out
    assert "17 of 18 checks passed" in out
    assert "kernel failed the check on cpu" in err


def test_checks_that_cannot_run_do_not_pass(check, monkeypatch):
    def fault(*_):
        raise sw.DeviceError("an illegal address")

    spoil(monkeypatch, fault)
    status, out, _ = check()
    assert status == 1
    assert "accuracy: an illegal address" in out
    assert "0 of 9 checks passed" in out


def test_a_gpu_gets_pytorch_tensors_of_every_type_and_its_own_names(check, monkeypatch):
    gpu = SimpleNamespace(name="cpu", tensors="cpu", processor="Stand-in (sm_90)", kernel="hopper")
    monkeypatch.setattr(command, "Gpu", {"cuda:1": gpu}.__getitem__)
    seen = set()
    monkeypatch.setattr(
        trial, "attention", lambda **call: seen.add(str(call["key"].dtype)) or sw.attention(**call)
    )
    cases = [
        replace(SMALL, dtype=dtype, sinks=True, alibi=True) for dtype in ("f32", "f16", "bf16")
    ]
    status, out, _ = check("--device", "cuda:1", cases=cases)
    assert (status, seen) == (0, {"torch.float32", "torch.float16", "torch.bfloat16"})
    assert "on Stand-in (sm_90), with the hopper kernel" in out
    assert "hopper (only on an emulated GPU)" in out


def test_an_xpu_device_that_pytorch_has_gets_its_tensors(check, monkeypatch):
    gpu = SimpleNamespace(name="cpu", tensors="cpu", processor="Stand-in", kernel="sycl")
    monkeypatch.setattr("torch.xpu.device_count", lambda: 2)
    monkeypatch.setattr(command, "Gpu", {"xpu:1": gpu}.__getitem__)
    status, out, _ = check("--device", "xpu:1", cases=[replace(SMALL, dtype="bf16")])
    assert status == 0
    assert "9 of 9 checks passed" in out
    assert "sycl (only on SYCL's CPU device)" in out


@pytest.mark.parametrize(
    ("device", "words"), [("gpu", "cuda:n"), ("cuda:99", "cuda"), ("xpu:99", "xpu")]
)
def test_a_device_that_is_not_there_gets_one_line(check, device, words):
    status, out, err = check("--device", device)
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert words in err.lower()
