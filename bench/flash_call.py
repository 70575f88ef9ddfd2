"""Times what a call of sinkwell.flash_attn costs beyond its kernel.

A decode of 32 sequences runs through each function, and through the back end alone in a C++ loop.
The work is kept small, so that the difference stands clear of the kernel's own noise.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from flags import positive

import sinkwell as sw
from sinkwell.bench import _native
from sinkwell.flash_attn import flash_attn_varlen_func, flash_attn_with_kvcache

SEQUENCES, HEADS, DIM, PAGE = 32, 1, 16, 16
CALLS = 100


def microseconds(run: Callable[[], object]) -> float:
    """For one of the calls that `run` makes."""
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6 / CALLS


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            call()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=positive, default=32, help="for each sequence")
    parser.add_argument("--rounds", type=positive, default=300)
    args = parser.parse_args()
    sw.set_threads(1)
    _native.set_threads(1)

    pages = SEQUENCES * -(-args.keys // PAGE)
    keys, values = torch.randn(2, pages, PAGE, HEADS, DIM)
    table = torch.randperm(pages, dtype=torch.int32).view(SEQUENCES, -1)
    lengths = torch.full((SEQUENCES,), args.keys, dtype=torch.int32)
    offsets = torch.arange(SEQUENCES + 1, dtype=torch.int32)
    rows, out, kernels_out = torch.randn(3, SEQUENCES, HEADS, DIM)
    query = rows.unsqueeze(1)
    query_rows, key_pages, value_pages, counts, ids, results = (
        tensor.numpy() for tensor in (rows, keys, values, lengths, table, kernels_out)
    )

    def kernel() -> None:
        _native.run_decodes(query_rows, key_pages, value_pages, counts, ids, results, CALLS)

    calls: dict[str, Callable[[], torch.Tensor]] = {
        "flash_attn_with_kvcache": lambda: flash_attn_with_kvcache(
            query, keys, values, cache_seqlens=lengths, page_table=table, causal=True
        ),
        "flash_attn_varlen_func, into out": lambda: flash_attn_varlen_func(
            rows, keys, values, offsets, seqused_k=lengths, block_table=table, causal=True, out=out
        ),
    }
    kernel()
    print("| function | kernel, µs | beyond it, µs |\n| --- | --- | --- |")
    for name, call in calls.items():
        if not torch.equal(call().view_as(rows), kernels_out):
            raise SystemExit(f"{name} and the kernel alone give different results.")
        times = [(microseconds(kernel), microseconds(repeated(call))) for _ in range(args.rounds)]
        alone = statistics.median(own for own, _ in times)
        beyond = statistics.median(whole - own for own, whole in times)
        print(f"| {name} | {alone:.1f} | {beyond:.1f} |")


if __name__ == "__main__":
    main()
