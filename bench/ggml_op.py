"""Times FLASH_ATTN_EXT under ggml's scheduler, with and without the back end."""

import math
import statistics

import numpy as np
from flags import ggml_parser, positive
from ggml_graphs import Engine, Graph, back_end_for

from sinkwell.bench.timing import Timer, interleave
from sinkwell.bench.workloads import STUDIES, Workload

TARGETS = {"decode-16k": 4, "verify-8": 4, "prefill": 3}
# Several times any last-level cache that is likely.
COLD_BYTES = 256 << 20
# ggml rounds queries to the keys' type.
AGREEMENT = 0.03


def measure(engine: Engine, work: Workload, name: str, repeats: int) -> list[float]:
    """Seconds for one layer: stock, and with the back end."""
    rng = np.random.default_rng(0)
    (keys,) = work.keys
    shape = (1, keys, work.kv_heads, work.head_dim)
    stored = [engine.stored(rng.standard_normal(shape, np.float32), name) for _ in "kv"]
    layers = math.ceil(COLD_BYTES / (2 * stored[0].nbytes)) if work.cold else 1
    query = rng.standard_normal((1, work.queries, work.heads, work.head_dim), np.float32)
    graphs = [Graph(engine, with_back_end=used) for used in (False, True)]
    caches = [
        (graphs[0].cache(shape, name, stored[0]), graphs[0].cache(shape, name, stored[1]))
        for _ in range(layers)
    ]
    for graph in graphs:
        graph.build(query.shape, keys, caches)
        graph.set(query, work.mask(keys)[None])
    timers = [Timer(graphs[0].run, may_sit_out=True), Timer(graphs[1].run)]
    theirs, ours = (graph.outputs(work.value_dim) for graph in graphs)
    if graphs[1].backends() != {"sinkwell"}:
        raise RuntimeError(f"the back end was not given {work.name} in {name}")
    if not np.linalg.norm(ours - theirs) < AGREEMENT * np.linalg.norm(theirs):
        raise RuntimeError(f"the results of {work.name} in {name} differ")
    interleave(timers, repeats, lambda _: None)
    for graph in reversed(graphs):
        graph.close()
    return [statistics.median(timer.samples) / layers for timer in timers]


def main() -> None:
    parser = ggml_parser(__doc__)
    add = parser.add_argument
    add("--types", nargs="+", default=["f16", "q8_0"])
    add("--workloads", nargs="+", default=list(TARGETS), choices=TARGETS)
    add("--repeats", type=positive, default=9)
    args = parser.parse_args()
    engine = Engine(args.build, back_end_for(args.source), args.threads)
    print("| workload | type | stock, ms | with the back end | speed | target |")
    print("| --- " * 6 + "|")
    for workload in args.workloads:
        for name in args.types:
            theirs, ours = measure(engine, STUDIES[workload].workloads[0], name, args.repeats)
            figures = f"{theirs * 1e3:.4g} | {ours * 1e3:.3g} | {theirs / ours:.1f}x"
            print(f"| {workload} | {name} | {figures} | {TARGETS[workload]}x |", flush=True)


if __name__ == "__main__":
    main()
