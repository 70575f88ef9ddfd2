"""What vLLM builds once for each step and group of layers."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder

from .._errors import ArgumentError


@dataclass
class Step:
    """vLLM's own buffers, by its own names. They are read when a layer runs, on their device.

    So a graph replays with any lengths, and a drafter may advance them in place.
    """

    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    causal: bool


class StepBuilder(AttentionMetadataBuilder):  # type: ignore[misc]
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_update_block_table = True
    supports_draft_decode_metadata_update = True

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Step:
        common = common_attn_metadata
        if not isinstance(common.causal, bool):
            raise ArgumentError("sinkwell cannot mix causal and other requests in one step.")
        count = common.num_reqs
        return Step(
            common.query_start_loc[: count + 1],
            common.seq_lens[:count],
            common.block_table_tensor,
            common.slot_mapping,
            common.causal,
        )

    def update_block_table(self, metadata: Step, blk_table: Tensor, slot_mapping: Tensor) -> Step:
        return replace(metadata, block_table=blk_table, slot_mapping=slot_mapping)

    def update_draft_decode_metadata(self, metadata: Step) -> None:
        """A step holds nothing that is derived from the lengths."""
