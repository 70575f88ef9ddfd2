"""Times the CUDA back end beside PyTorch's flash and cuDNN attention. `make test-gpu` runs it."""

import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import sinkwell as sw
from sinkwell.flash_attn import flash_attn_with_kvcache

HEADS, KV_HEADS, DIM = 32, 8, 128
PAGE = 64
DTYPE = torch.bfloat16
DEVICE = "cuda"
DECODE_TARGET = 0.85  # of the measured bandwidth, on an H100
PREFILL_TARGET = 330.0  # TFLOP/s, on an H100

Call = Callable[[], Tensor]


@dataclass(frozen=True)
class Workload:
    """Each sequence's last `queries` tokens attend causally over all its `keys`."""

    batch: int
    queries: int
    keys: int
    has_target: bool = False


WORKLOADS = [
    Workload(1, 1, 32768),
    Workload(16, 1, 8192),
    Workload(128, 1, 8192, has_target=True),
    Workload(4, 2048, 2048),
    Workload(2, 8192, 8192, has_target=True),
]


def seconds(call: Callable[[], object]) -> float:
    """The median of 7 runs of 10 calls, by the device's clock. Time that it idles counts."""
    times = []
    for _ in range(8):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(10):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 10 / 1e3)
    return float(statistics.median(times[1:]))


def bandwidth() -> float:
    """Bytes a second: the better of reading 2 GiB, and of reading and writing it."""
    source = torch.ones(2**29, device=DEVICE)
    target = torch.empty_like(source)
    return source.nbytes / min(seconds(source.sum), seconds(lambda: target.copy_(source)) / 2)


def own_cache(q: Tensor, k: Tensor, v: Tensor) -> Call:
    """Stores the new tokens too, and then aborts, so that each call does the same."""
    batch, queries = q.shape[:2]
    held = k.shape[1] - queries
    cache = sw.Cache([sw.Layer(kv_heads=KV_HEADS, head_dim=DIM)], device="cuda")
    sequences = [cache.new_sequence() for _ in range(batch)]
    for sequence, keys, values in zip(sequences, k[:, :held], v[:, :held], strict=True):
        with cache.step({sequence: held}) as step:
            sw.attention(step=step, layer=0, query=keys, key=keys, value=values)
    query, key, value = (x.flatten(0, 1) for x in (q, k[:, held:], v[:, held:]))

    def call() -> Tensor:
        step = cache.step(dict.fromkeys(sequences, queries))
        out = sw.attention(step=step, layer=0, query=query, key=key, value=value)
        step.abort()
        return out.view(q.shape)

    return call


def paged(q: Tensor, k: Tensor, v: Tensor) -> Call:
    pages = [x.view(-1, PAGE, KV_HEADS, DIM) for x in (k, v)]
    table = torch.arange(len(pages[0]), dtype=torch.int32, device=DEVICE).view(len(q), -1)
    lengths = table.new_full((len(q),), k.shape[1])

    def call() -> Tensor:
        out: Tensor = flash_attn_with_kvcache(
            q, pages[0], pages[1], cache_seqlens=lengths, page_table=table, causal=True
        )
        return out

    return call


def pytorch(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Call:
    query, key, value = (x.transpose(1, 2) for x in (q, k, v))

    def call() -> Tensor:
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                query, key, value, is_causal=q.shape[1] > 1, enable_gqa=True
            )
        return out.transpose(1, 2)

    return call


def in_graph(call: Call) -> Call:
    """Leaves out the host's time, as a server does."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = call()

    def replay() -> Tensor:
        graph.replay()
        return out

    replay.call = call  # type: ignore[attr-defined]  # keeps the tensors that the graph reads
    return replay


def contenders(q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[str, Call | None]]:
    """PyTorch's flash attention comes first: the others' results are compared with its."""
    yield "PyTorch flash", in_graph(pytorch(SDPBackend.FLASH_ATTENTION, q, k, v))
    try:
        with warnings.catch_warnings(action="ignore"):
            cudnn = in_graph(pytorch(SDPBackend.CUDNN_ATTENTION, q, k, v))
    except RuntimeError:
        cudnn = None
    yield "PyTorch cuDNN", cudnn
    yield "sinkwell paged", in_graph(paged(q, k, v))
    yield "sinkwell Cache", own_cache(q, k, v)


def report(workload: Workload, most_bytes: float) -> None:
    batch, queries, keys = workload.batch, workload.queries, workload.keys
    q = torch.randn(batch, queries, HEADS, DIM, dtype=DTYPE, device=DEVICE)
    k, v = torch.randn(2, batch, keys, KV_HEADS, DIM, dtype=DTYPE, device=DEVICE)
    title = f"{'decode' if queries == 1 else 'causal prefill'}: {batch} x {keys:,} tokens"
    target = f"{DECODE_TARGET:.0%}" if queries == 1 else f"{PREFILL_TARGET:.0f} TFLOP/s"
    print(f"\n{title}" + (f" (the target on an H100 is {target})" if workload.has_target else ""))
    expected = None
    for name, call in contenders(q, k, v):
        if call is None:
            print(f"  {name:<16}has no kernel for this")
            continue
        out = call().float()
        expected = out if expected is None else expected
        if not (error := float((out - expected).norm() / expected.norm())) < 2e-2:
            sys.exit(f"{name} differs from PyTorch's flash attention by {error:.2g}.")
        time = seconds(call)
        if queries == 1:
            rate = f"{2 * k.nbytes / time / most_bytes:.0%} of the bandwidth"
        else:
            rate = f"{2 * q.numel() * keys / time / 1e12:.0f} TFLOP/s"
        print(f"  {name:<16}{time * 1e6:>10,.1f} us  {rate}")


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device, so there is nothing to measure.")
    most_bytes = bandwidth()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{most_bytes / 1e9:,.0f} GB/s measured; bf16, {HEADS}/{KV_HEADS} heads of {DIM}")
    print("All run from a CUDA graph, apart from the Cache, which also stores its new tokens.")
    for workload in WORKLOADS:
        report(workload, most_bytes)


if __name__ == "__main__":
    main()
