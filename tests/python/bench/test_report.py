"""What is concluded from given times."""

import json

import pytest

from sinkwell.bench.machine import Limit
from sinkwell.bench.results import Report, Result, Setup
from sinkwell.bench.tables import to_json, to_markdown
from sinkwell.bench.targets import verdicts


def own(workload, seconds, limit=1.0, storage="bf16", through="cache"):
    width = "8" if storage == "int8" else "16"
    bound = Limit(limit, "memory", 1, 1, 1.0, 1.0)
    return Result(workload, through, storage, width, [seconds], 0.0, bound)


def peer(workload, name, seconds, width="16"):
    return Result(workload, name, "best", width, [seconds], 0.0)


def report(*results, kernel="avx512", int8_dot=True):
    return Report(
        Setup("1", "a | b", kernel, False, int8_dot, 2, 1, 1, {"torch": "2"}, {}), results
    )


def judged(*results, **setup):
    return [(v.measured, v.met) for v in verdicts(report(*results, **setup))]


def test_the_mean_is_over_the_fastest_peer_of_equal_width():
    results = [
        *(own("prefill", 1), peer("prefill", "torch", 9), peer("prefill", "ggml", 8)),
        peer("prefill", "ggml", 0.01, width="32"),
        *(own("verify-8", 4), peer("verify-8", "torch", 3)),
        own("decode-16k", 1),
    ]
    assert report(*results).mean_leads() == {"bf16": pytest.approx(6**0.5)}
    assert judged(*results)[-2:] == [("0.75x on verify-8", False), ("2.45x", True)]


@pytest.mark.parametrize(
    ("workload", "storage", "through", "least"),
    [
        ("decode-16k", "bf16", "cache", 0.9),
        ("decode-batch", "f16", "cache", 0.9),
        ("decode-16k", "int8", "cache", 0.85),
        ("prefill", "bf16", "cache", 0.8),
        ("decode-mqa", "bf16", "cache", 0.8),
        ("verify-8", "bf16", "cache", 0.7),
        ("prefill-window", "bf16", "cache", 0.7),
        ("decode-16k", "bf16", "flash_attn+sinks", 0.8),
        ("decode-batch", "bf16", "paged", 0.8),
    ],
)
def test_a_share_is_met_from_its_target_up(workload, storage, through, least):
    assert judged(own(workload, 1, least, storage, through)) == [(f"{least:.1%}", True)]
    assert judged(own(workload, 1, least - 0.001, storage, through))[0][1] is False


def test_some_targets_depend_on_the_instruction_set():
    results = own("prefill", 1, 0.77), own("prefill", 0.5, storage="int8")
    assert judged(*results) == [("77.0%", False), ("2.00x", True)]
    assert judged(*results, kernel="avx2", int8_dot=False) == [("77.0%", False), ("77.0%", True)]


def test_ratios_between_results_are_judged_the_right_way_up():
    assert judged(own("chain-32", 10), own("tree-32", 14)) == [("1.40x", False)]
    assert judged(own("prefill", 9), own("prefill", 10, through="paged"))[1] == ("0.90x", True)
    full = own("full-1k", 1), own("full-10k", 9), own("full-100k", 108)
    windowed = own("window-1k", 1.1), own("window-256k", 1)
    assert judged(*full, *windowed) == [("12.00x", False), ("1.10x", True)]
    assert judged(
        own("decode-window", 14e-6),
        own("decode-window", 10e-6, through="c++"),
        peer("decode-window", "torch", 50e-6),
        peer("decode-window", "torch", 21e-6, width="32"),
    )[:2] == [("2.10x", True), ("4.0 us", False)]


def test_json_and_markdown_give_the_median_and_the_quartiles():
    times = [0.009, 0.001, 0.004, 0.002, 0.003]
    ours = Result("prefill", "cache", "bf16", "16", times, 0, Limit(0.0015, "memory", 1, 1, 1, 1))
    found = report(ours, peer("prefill", "torch", 0.006))
    first = json.loads(to_json(found))["results"][0]
    assert (first["median"], first["quartiles"], first["share"]) == (0.003, [0.002, 0.004], 0.5)
    assert (first["samples"], first["speedups"]) == (times, {"torch": 2})
    row = "| prefill | cache | bf16 | 3 | 2 to 4 | 1.5 | memory | 50% | 2.00x |"
    assert row in to_markdown(found).splitlines()
