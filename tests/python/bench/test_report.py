"""What is concluded from given times."""

import json

import pytest

from sinkwell.bench.machine import Limit
from sinkwell.bench.results import Report, Result, Setup
from sinkwell.bench.tables import to_json, to_markdown
from sinkwell.bench.targets import verdicts


def own(workload, seconds, limit=1.0, storage="bf16", through="cache"):
    """On a machine that reads 40 GB/s and computes 400 Gop/s."""
    width = storage.removeprefix("int") if "int" in storage else "16"
    if workload in ("decode-16k", "decode-batch"):
        bound = Limit(limit, "memory", round(limit * 40e9), 1, 40e9, 400e9)
    else:
        bound = Limit(limit, "arithmetic", 0, round(limit * 400e9), None, 400e9)
    return Result(workload, through, storage, width, [seconds], 0.0, bound)


def peer(workload, name, seconds, width="16"):
    return Result(workload, name, "best", width, [seconds], 0.0)


def report(*results, kernel="avx512", int8_dot=True, bf16_dot=False, tiles=False):
    dots = int8_dot, bf16_dot, tiles
    return Report(Setup("1", "a | b", kernel, False, *dots, 2, 1, 1, {"torch": "2"}, {}), results)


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
        ("decode-16k", "int8", "cache", 0.8),
        ("decode-16k", "int4", "cache", 0.8),
        ("decode-batch", "int8", "cache", 0.8),
        ("decode-batch", "int4", "cache", 0.8),
        ("prefill", "bf16", "cache", 0.8),
        ("decode-mqa", "bf16", "cache", 0.8),
        ("verify-8", "bf16", "cache", 0.7),
        ("prefill-window", "bf16", "cache", 0.8),
        ("decode-16k", "bf16", "flash_attn+sinks", 0.8),
        ("decode-16k", "bf16", "flash_attn+small_pages", 0.8),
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


@pytest.mark.parametrize("workload", ["prefill", "prefill-window", "decode-mqa"])
def test_with_tiles_the_share_is_lower_and_vllm_must_be_beaten(workload):
    assert judged(own(workload, 1, 0.4), tiles=True) == [("40.0%", True)]
    results = own(workload, 1, 0.39), peer(workload, "vllm", 0.9), peer(workload, "torch", 5)
    assert judged(*results, tiles=True)[:2] == [("39.0%", False), ("0.90x", False)]
    assert "vLLM" not in to_markdown(report(*results))


@pytest.mark.parametrize(
    ("setup", "least"),
    [({}, 2), ({"bf16_dot": True}, 3), ({"bf16_dot": True, "tiles": True}, 2.5)],
)
def test_the_lead_to_reach_depends_on_the_processor(setup, least):
    for lead, met in ((least + 0.01, True), (least - 0.01, False)):
        results = own("verify-8", 1), peer("verify-8", "torch", lead)
        assert judged(*results, **setup)[-1] == (f"{lead:.2f}x", met)


def test_prefill_in_int8_must_be_well_ahead_of_bf16():
    int8 = own("prefill", 1, storage="int8")
    assert judged(own("prefill", 1.6), int8)[-1] == ("1.60x", True)
    assert judged(own("prefill", 1.59), int8)[-1] == ("1.59x", False)


def test_decode_is_held_to_the_bandwidth_where_arithmetic_is_slower():
    slow = Limit(0.9, "arithmetic", 20 * 10**9, 360 * 10**9, 40e9, 400e9)
    found = report(Result("decode-16k", "cache", "int4", "4", [1], 0, slow))
    assert "| arithmetic | 90% | 20 of 40 | 360 of 400 |" in to_markdown(found)
    assert "| 80% of the bandwidth | 20 of 40 GB/s | 50.0% | missed |" in to_markdown(found)


def test_a_share_comes_with_the_rate_reached_and_the_rate_probed():
    found = report(own("decode-16k", 2), own("prefill", 4))
    markdown = to_markdown(found)
    assert "| memory | 50% | 20 of 40 |  |" in markdown
    assert "| arithmetic | 25% |  | 100 of 400 |" in markdown
    assert "| 80% of the vector peak | 100 of 400 Gop/s | 25.0% | missed |" in markdown
    decode, prefill = json.loads(to_json(found))["results"]
    assert (decode["bytes_per_second"], decode["limit"]["bandwidth"]) == (20e9, 40e9)
    assert (prefill["bytes_per_second"], prefill["operations_per_second"]) == (None, 100e9)


def test_a_bandwidth_that_is_not_steady_is_pointed_out():
    found = report()
    found.rates["read"] = [10, 10, 98, 102, 200, 50]
    assert "moved by 4.0% during a sample, in the median." in to_markdown(found)
    found.rates["read"] = [10, 10, 104, 96, 200, 50]
    assert "moved by 8.0% during a sample, in the median, so shares" in to_markdown(found)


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
    limit = Limit(0.0015, "memory", 3 * 10**6, 1, 2e9, 1)
    ours = Result("prefill", "cache", "bf16", "16", times, 0, limit)
    found = report(ours, peer("prefill", "torch", 0.006))
    first = json.loads(to_json(found))["results"][0]
    assert (first["median"], first["quartiles"], first["share"]) == (0.003, [0.002, 0.004], 0.5)
    assert (first["samples"], first["speedups"]) == (times, {"torch": 2})
    row = "| prefill | cache | bf16 | 3 | 2 to 4 | 1.5 | memory | 50% | 1 of 2 |  | 2.00x |"
    assert row in to_markdown(found).splitlines()
