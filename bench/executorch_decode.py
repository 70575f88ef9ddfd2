"""Times an exported model with sinkwell's op against ExecuTorch's own ring and custom SDPA.

Run it on an idle machine. Both programs have the same graph around their attention, float32 keys
and values, and XNNPACK for the linear layers. They take turns, with their windows full.
"""

import copy
import statistics
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from executorch.examples.models.llama.source_transformation.custom_kv_cache import (
    CustomKVCache,
    CustomKVCacheWithAttentionSink,
)
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401 - registers the peer's ops
from executorch.extension.pybindings.portable_lib import _threadpool_get_thread_count
from executorch.runtime import Runtime
from flags import executorch_parser, positive

import sinkwell as sw
from sinkwell.cli.shared.model import load_model
from sinkwell.executorch import export
from sinkwell.executorch._export import trace, write
from sinkwell.executorch._lowering import lower
from sinkwell.executorch._model import DEFAULT_MAX_FORWARD as CHUNK
from transformers import AttentionInterface

DECODE_STEPS = 16


class OwnRing(torch.nn.Module):
    """A Llama-like model on ExecuTorch's ring with sink tokens.

    ExecuTorch's own models work out the slots and the mask in every layer. Here that is done once.
    """

    def __init__(self, model: Any, sink_tokens: int, window: int) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        config = self.model.config
        config._attn_implementation = "own_ring"
        shape = (1, config.num_key_value_heads, config.head_dim, window, sink_tokens)
        self.rings: Any = torch.nn.ModuleList(
            CustomKVCacheWithAttentionSink(*shape) for _ in range(config.num_hidden_layers)
        )

    def forward(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> Any:
        first, tokens = self.rings[0], input_ids.shape[1]
        manager = first.cache_positions_manager
        slots = manager.calculate_positions_and_update_indices(cache_position, tokens)
        mask = first.create_causal_mask_for_ring_buffer(cache_position[0].item(), tokens)
        return self.model(
            input_ids,
            position_ids=cache_position[None],
            use_cache=False,
            own_ring=(self.rings, cache_position, slots[None], mask),
        ).logits


def own_attention(
    module: Any, query: Any, key: Any, value: Any, _: None, *, own_ring: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    rings, positions, slots, mask = own_ring
    cached = CustomKVCache.update(rings[module.layer_idx], positions, key, value, slots)
    by_token = [tensor.transpose(1, 2) for tensor in (query, *cached)]
    return torch.ops.llama.custom_sdpa(*by_token, 0, mask, 0.0, False, options["scaling"]), None


AttentionInterface.register("own_ring", own_attention)


class Stream:
    def __init__(self, path: Path, ids: torch.Tensor) -> None:
        self._program = Runtime.get().load_program(path)
        self._forward = self._program.load_method("forward")
        self._ids = ids
        self.length = 0

    def feed(self, tokens: int) -> Any:
        positions = torch.arange(self.length, self.length + tokens)
        self.length += tokens
        return self._forward.execute([self._ids[None, positions % len(self._ids)], positions])[0]

    def speed(self, tokens: int, calls: int) -> float:
        """Tokens per second."""
        self.feed(tokens)  # a new length makes XNNPACK plan again
        start = time.perf_counter()
        for _ in range(calls):
            self.feed(tokens)
        return tokens * calls / (time.perf_counter() - start)


def main() -> None:
    parser = executorch_parser(__doc__)
    parser.add_argument("--rounds", type=positive, default=9)
    args = parser.parse_args()

    model = load_model(args.model, "f32")
    sink_tokens, window = args.attention_sink
    args.programs.mkdir(parents=True, exist_ok=True)
    stem = f"{Path(args.model).name}-{sink_tokens}-{window}"
    ours, peers = args.programs / f"{stem}.pte", args.programs / f"{stem}-own-ring.pte"
    if not ours.exists():
        export(model.network, ours, attention_sink=args.attention_sink)
    if not peers.exists():
        write(lower(trace(OwnRing(model.network, sink_tokens, window), CHUNK), {}), peers)

    ids = torch.tensor(model.tokenizer(topics["specialnames"][:20000]).input_ids)
    streams = {"ExecuTorch's ring and SDPA": Stream(peers, ids), "sinkwell": Stream(ours, ids)}
    peer, own = streams.values()
    # Until the window is full, streaming positions change nothing, and the two must agree.
    difference = 0.0
    while (room := sink_tokens + window - own.length) > 0:
        found, expected = (stream.feed(min(room, CHUNK)) for stream in (own, peer))
        difference = max(difference, float((found - expected).abs().max()))
    print(
        f"{args.model}, {sink_tokens} sink tokens + window {window}, {sw.info()['isa']}, "
        f"{_threadpool_get_thread_count()} threads. Logits differ by at most {difference:.1e}."
    )
    for phase, shape in (("decode", (1, DECODE_STEPS)), (f"prefill by {CHUNK}", (CHUNK, 1))):
        rounds = [[each.speed(*shape) for each in streams.values()] for _ in range(args.rounds)]
        for name, speeds in zip(streams, zip(*rounds, strict=True), strict=True):
            print(
                f"{phase:15} {name:27} {statistics.median(speeds):7.1f} tokens/s "
                f"({min(speeds):.1f} to {max(speeds):.1f})"
            )
        print(f"{phase:15} {'speed-up':27} {statistics.median(b / a for a, b in rounds):7.2f}x")


if __name__ == "__main__":
    main()
