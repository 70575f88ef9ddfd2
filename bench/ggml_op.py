"""Times FLASH_ATTN_EXT under ggml's scheduler, with and without the back end."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
from flags import ggml_parser, positive
from ggml_graphs import Engine, Graph, back_end_path

from sinkwell.bench.bandwidth import read_probe
from sinkwell.bench.figures import out_of
from sinkwell.bench.machine import cold_bytes
from sinkwell.bench.probe import Probe, ProbedTimer
from sinkwell.bench.targets import BORROWED_SHARE, DECODE
from sinkwell.bench.timing import Timer, interleave
from sinkwell.bench.workloads import STUDIES, Workload

TARGETS = {"decode-16k": 4, "verify-8": 4, "prefill": 3}
# ggml rounds queries to the keys' type.
AGREEMENT = 0.03


@dataclass(frozen=True)
class Timing:
    # Seconds for one layer: stock, and with the back end.
    theirs: float
    ours: float
    # The bytes of a layer's keys and values.
    size: int
    # Bytes per second, if the probe was read around them.
    bandwidth: float | None


def measure(engine: Engine, work: Workload, name: str, repeats: int, read: Probe | None) -> Timing:
    rng = np.random.default_rng(0)
    (keys,) = work.keys
    shape = (1, keys, work.kv_heads, work.head_dim)
    stored = [engine.stored(rng.standard_normal(shape, np.float32), name) for _ in "kv"]
    size = 2 * stored[0].nbytes
    layers = math.ceil(cold_bytes() / size) if work.cold else 1
    query = rng.standard_normal((1, work.queries, work.heads, work.head_dim), np.float32)
    graphs = [Graph(engine, with_back_end=used) for used in (False, True)]
    caches = [
        (graphs[0].cache(shape, name, stored[0]), graphs[0].cache(shape, name, stored[1]))
        for _ in range(layers)
    ]
    for graph in graphs:
        graph.build(query.shape, keys, caches)
        graph.set(query, work.mask(keys)[None])
    probed = ProbedTimer(graphs[1].run, [read] if read else [])
    timers = [Timer(graphs[0].run, may_sit_out=True), probed]
    theirs, ours = (graph.outputs(work.value_dim) for graph in graphs)
    if graphs[1].backends() != {"sinkwell"}:
        raise RuntimeError(f"the back end was not given {work.name} in {name}")
    if not np.linalg.norm(ours - theirs) < AGREEMENT * np.linalg.norm(theirs):
        raise RuntimeError(f"the results of {work.name} in {name} differ")
    interleave(timers, repeats, lambda _: None)
    for graph in reversed(graphs):
        graph.close()
    stock, back_end = (statistics.median(timer.samples) / layers for timer in timers)
    return Timing(stock, back_end, size, probed.typical_rates()[read] if read else None)


def bandwidth_cells(timing: Timing) -> list[str]:
    if not timing.bandwidth:
        return [""] * 3
    achieved = timing.size / timing.ours
    share = achieved / timing.bandwidth
    return [out_of(achieved, timing.bandwidth), f"{share:.0%}", f"{BORROWED_SHARE:.0%}"]


def main() -> None:
    parser = ggml_parser(__doc__)
    add = parser.add_argument
    add("--types", nargs="+", default=["f16", "q8_0"])
    add("--workloads", nargs="+", default=list(TARGETS), choices=TARGETS)
    add("--repeats", type=positive, default=9)
    args = parser.parse_args()
    engine = Engine(args.build, back_end_path(), args.threads)
    speed = ["stock, ms", "with the back end", "speed", "target"]
    headings = ["workload", "type", *speed, "GB/s", "share", "target"]
    print(f"| {' | '.join(headings)} |")
    print("| --- " * len(headings) + "|")
    for workload in args.workloads:
        read = read_probe(cold_bytes(), args.threads) if workload in DECODE else None
        for name in args.types:
            timing = measure(engine, STUDIES[workload].workloads[0], name, args.repeats, read)
            cells = [workload, name, f"{timing.theirs * 1e3:.4g}", f"{timing.ours * 1e3:.3g}"]
            cells += [f"{timing.theirs / timing.ours:.1f}x", f"{TARGETS[workload]}x"]
            print(f"| {' | '.join([*cells, *bandwidth_cells(timing)])} |", flush=True)


if __name__ == "__main__":
    main()
