"""Times sinkwell beside PyTorch's SDPA at its best and the machine's measured limit.

Run it with `make bench`, on an idle machine. docs/performance.md has the method.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import sinkwell as sw
from limits import Limits
from workloads import DTYPES, SDPA_SETTINGS, WORKLOADS, Call, Inputs, sinkwell_call

Measure = Callable[[], float]
# OpenMP's threads spin for some milliseconds after a call, and would slow whatever is timed next.
SETTLE_SECONDS = 0.03


def cold_bytes() -> int:
    """Several times the last-level cache."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    largest = max((int(size.read_text().strip().rstrip("K")) << 10 for size in sizes), default=0)
    return max(512 << 20, 4 * largest)


def seconds_per_call(call: Call, calls: int) -> float:
    call()  # wakes the threads
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def interleaved(measures: dict[str, Measure], rounds: int) -> dict[str, list[float]]:
    results: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            time.sleep(SETTLE_SECONDS)
            results[name].append(measure())
    return results


def fastest_probe(probes: dict[str, Measure]) -> Measure:
    rates = interleaved(probes, 5)
    return probes[max(rates, key=lambda name: statistics.median(rates[name]))]


def fastest_sdpa(inputs: Inputs, ours: torch.Tensor) -> str:
    """The quickest setting. Each is first checked against our output."""
    times = {}
    for name, make in SDPA_SETTINGS.items():
        call = make(inputs)
        error = float((call().float() - ours.float()).norm() / ours.float().norm())
        if not error < 1e-2:
            raise SystemExit(f"SDPA ({name}) and sinkwell differ by {error:.2g}")
        times[name] = min(seconds_per_call(call, inputs.layers) for _ in range(2))
    return min(times, key=times.__getitem__)


def milliseconds(samples: list[float]) -> str:
    low, median, high = (1e3 * value for value in statistics.quantiles(samples, n=4))
    return f"{median:.4g} ({low:.4g} to {high:.4g})"


def report(name: str, inputs: Inputs, limits: Limits, rounds: int) -> str:
    ours = sinkwell_call(inputs)
    setting = fastest_sdpa(inputs, ours())
    calls = 2 * inputs.layers if inputs.work.cold else 1
    samples = interleaved(
        {
            "ours": partial(seconds_per_call, ours, calls),
            "sdpa": partial(seconds_per_call, SDPA_SETTINGS[setting](inputs), calls),
            "bandwidth": fastest_probe(limits.bandwidth_probes()),
            "peak": fastest_probe(limits.peak_probes(inputs.storage)),
        },
        rounds,
    )
    median = {key: statistics.median(values) for key, values in samples.items()}
    limit = max(
        inputs.work.kv_bytes(inputs.storage) / median["bandwidth"],
        inputs.work.operations() / median["peak"],
    )
    cells = [
        name,
        milliseconds(samples["ours"]),
        f"{milliseconds(samples['sdpa'])}, {setting}",
        f"{median['sdpa'] / median['ours']:.2f}x",
        f"{1e3 * limit:.4g} at {median['bandwidth'] / 1e9:.1f} GB/s, "
        f"{median['peak'] / 1e9:.0f} GFLOP/s",
        f"{limit / median['ours']:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probes", type=Path, help="the library built from limits.cpp")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--storage", choices=DTYPES, default="bf16")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    if args.rounds < 2 or args.threads < 1:
        parser.error("--rounds must be at least 2, and --threads at least 1")

    torch.set_num_threads(args.threads)
    sw.set_threads(args.threads)
    info = sw.info()
    limits = Limits(args.probes, info["isas"], args.threads, cold_bytes())
    print(f"{info['isa']}, {args.storage}, {args.threads} threads, PyTorch {torch.__version__}")
    print(f"Milliseconds: the median and quartiles of {args.rounds} interleaved rounds.\n")
    print("| workload | sinkwell | SDPA at its best | speed-up | limit | share of the limit |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in args.workloads:
        inputs = Inputs(WORKLOADS[name], args.storage, cold_bytes())
        print(report(name, inputs, limits, args.rounds), flush=True)


if __name__ == "__main__":
    main()
