"""Keeps Inductor from sending an append to the wrong part of the caller's memory.

When an operator writes to a view such as `pool[layer]`, the graph rebuilds that view from its
storage offset. If shapes are dynamic the offset is a node of the graph, and Inductor (seen in
PyTorch 2.16) has no lowering for it and silently takes 0.
"""

from typing import Any

import torch


def lower_storage_offsets() -> None:
    """Gives the node the value that tracing found for it, unless Inductor has its own lowering."""
    from torch._inductor import lowering
    from torch._inductor.virtualized import V

    def traced_offset(tensor: object) -> Any:
        offset = V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    operator = torch.ops.aten.sym_storage_offset.default
    if operator not in lowering.lowerings or operator in lowering.fallbacks:
        lowering.lowerings[operator] = traced_offset
