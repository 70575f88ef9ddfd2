"""Times one layer of vLLM, with sinkwell as its back end and with vLLM's own CPU kernel.

It needs vLLM's CPU build. Each call stores the new tokens and attends, over blocks of the same
number, size and order. vLLM's kernel also tries smaller blocks, and runs at its fastest setting.
"""

import argparse
import os
import statistics
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import numpy as np
import torch
from flags import positive
from paired import LEGEND, speedup
from vllm.config import VllmConfig, set_current_vllm_config

import sinkwell as sw
from sinkwell._vllm.layers import PackedAttention, PlainAttention, packed_layer
from sinkwell._vllm.step import Step
from sinkwell.bench import own_cache, peers
from sinkwell.bench.inputs import Floats, Inputs
from sinkwell.bench.machine import cold_bytes
from sinkwell.bench.peers.vllm_cpu import Blocks, cycling, own_tensors
from sinkwell.bench.runner import Peer, Runner
from sinkwell.bench.session import REFERENCE, SETTING_TRIES, TOLERANCES
from sinkwell.bench.storage import Width
from sinkwell.bench.timing import Timer, interleave
from sinkwell.bench.workloads import MAIN_WORKLOADS, STUDIES

# vLLM's default on the CPU.
BLOCK = 128
WORKLOADS = [name for name in MAIN_WORKLOADS if not STUDIES[name].workloads[0].values_in_keys]
# For each cache, its bits, the model's dtype and --kv-cache-dtype.
CACHES = {
    "f32": (32, torch.float32, "auto"),
    "f16": (16, torch.float16, "auto"),
    "bf16": (16, torch.bfloat16, "auto"),
    "fp8": (8, torch.bfloat16, "fp8"),
}
ONE = torch.tensor(1.0)
UNSCALED = SimpleNamespace(_k_scale_float=1.0, _v_scale_float=1.0, _k_scale=ONE, _v_scale=ONE)


def through_back_end(kind: type[PlainAttention], inputs: Inputs, name: str) -> Runner:
    work, blocks = inputs.work, Blocks(inputs, BLOCK)
    _, dtype, stored = CACHES[name]
    attention = kind(
        work.heads,
        work.head_dim,
        work.head_dim**-0.5,
        work.kv_heads,
        sliding_window=work.window,
        kv_cache_dtype=stored,
        sinks=None if inputs.sinks is None else torch.from_numpy(inputs.sinks),
    )
    element, width = dtype if stored == "auto" else torch.uint8, 2 * work.head_dim
    if kind is PackedAttention:
        layer = packed_layer(work.kv_heads, work.head_dim, work.head_dim, stored, dtype, None)
        width = layer.token_bytes // element.itemsize
    filled = torch.zeros(blocks.count, work.kv_heads, BLOCK, width, dtype=element)
    past_key, past_value = own_tensors(dtype, *inputs.seen_history())
    for slots in blocks.held:
        attention.do_kv_cache_update(UNSCALED, past_key, past_value, filled, slots)

    query, key, value = own_tensors(dtype, inputs.query, inputs.key, inputs.value)
    out = torch.empty_like(query)
    starts = torch.arange(len(work.keys) + 1, dtype=torch.int32) * work.queries
    step = Step(starts, blocks.lengths, blocks.table, blocks.new, causal=True)

    def over(cache: torch.Tensor) -> Callable[[], None]:
        def one_layer() -> None:
            attention.do_kv_cache_update(UNSCALED, key, value, cache, blocks.new)
            attention.forward(UNSCALED, query, key, value, cache, step, out)

        return one_layer

    return cycling(inputs, filled, over, out)


def checked(runner: Runner, exact: Floats, bits: int) -> Timer:
    timer = Timer(runner.call)
    error = np.sqrt(np.square(runner.output() - exact).sum() / np.square(exact).sum())
    if not error <= TOLERANCES[bits]:
        raise RuntimeError(f"an output differs from sinkwell's in f32 by {error:.2g}")
    return timer


def rows(peer: Peer, workload: str, caches: list[str], rounds: int) -> Iterator[list[str]]:
    work = STUDIES[workload].workloads[0]
    inputs = Inputs(work, max(work.keys), cold_bytes())
    reference = own_cache.from_python(Inputs(work, max(work.keys), 1), REFERENCE)
    reference.call()
    exact = reference.output()
    for bits in dict.fromkeys(CACHES[name][0] for name in caches):
        tried = (
            (label, checked(setting(inputs), exact, bits))
            for label, setting in peer.settings(inputs, Width(bits, bits)).items()
        )
        label, theirs = min(tried, key=lambda each: each[1].best_of(SETTING_TRIES))
        ours = {
            name: [
                checked(through_back_end(kind, inputs, name), exact, bits)
                for kind in (PackedAttention, PlainAttention)
            ]
            for name in caches
            if CACHES[name][0] == bits
        }
        interleave([theirs, *(t for pair in ours.values() for t in pair)], rounds, lambda _: None)
        for name, pair in ours.items():
            times = (statistics.median(t.samples) / work.layers * 1e3 for t in (theirs, pair[0]))
            speeds = (speedup(each.samples, theirs.samples) for each in pair)
            yield [workload, name, label, *(f"{each:.3g}" for each in times), *speeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    # vLLM's kernel takes fp8 only with AVX-512.
    add("--caches", nargs="+", default=["f32", "f16", "bf16"], choices=CACHES)
    add("--rounds", type=positive, default=9)
    add("--threads", type=positive, default=2)
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    peer = peers.load("vllm", args.threads, None)
    sw.set_threads(args.threads)
    print(f"{sw.info()['isa']}, {args.threads} threads, vLLM {peer.version}. {LEGEND}\n")
    speeds = ["speed", "speed in vLLM's usual layout"]
    headings = ["workload", "cache", "vLLM's setting", "vLLM, ms", "sinkwell, ms", *speeds]
    print(f"| {' | '.join(headings)} |\n" + "| --- " * len(headings) + "|")
    with set_current_vllm_config(VllmConfig()):
        for workload in args.workloads:
            for cells in rows(peer, workload, args.caches, args.rounds):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
