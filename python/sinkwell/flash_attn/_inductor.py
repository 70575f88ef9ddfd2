"""Keeps Inductor from sending an append to the wrong part of the caller's memory.

When an operator writes to a view such as `pool[layer]`, the graph rebuilds that view from its
storage offset. If shapes are dynamic the offset is a node of the graph, and Inductor (seen in
PyTorch 2.16) has no lowering for it and silently takes 0.
"""

from typing import Any

import torch

from .._patching import Target

# All of these are private to Inductor. The lowering is registered when such a view is first traced.
REGISTER = Target(
    "torch._inductor.lowering:register_lowering",
    "aten_fn, broadcast, type_promotion_kind, convert_input_to_bool, lowering_dict",
)
LOWERINGS = Target("torch._inductor.lowering:lowerings")
FALLBACKS = Target("torch._inductor.lowering:fallbacks")
COMPILATION = Target("torch._inductor.virtualized:V")


def lower_storage_offsets() -> None:
    """Gives the node the value that tracing found for it, unless Inductor has its own lowering."""

    def traced_offset(tensor: object) -> Any:
        offset = COMPILATION.find().graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    operator = torch.ops.aten.sym_storage_offset.default
    if operator not in LOWERINGS.find() or operator in FALLBACKS.find():
        REGISTER.find()(operator, type_promotion_kind=None)(traced_offset)
