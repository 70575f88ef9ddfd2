"""Takes out of a graph the rotation by no angle, which a model does while the ring rotates."""

import torch
from torch.fx import GraphModule, Node

aten = torch.ops.aten


def remove_idle_rotation(module: GraphModule) -> None:
    """x * cos + y * sin becomes x, where cos is made of ones and sin of zeros."""
    for node in module.graph.nodes:
        if node.target in (aten.add.Tensor, aten.sub.Tensor) and not node.kwargs:
            kept = _other_factor(node.args[0], aten.ones_like.default)
            dropped = _other_factor(node.args[1], aten.zeros_like.default)
            if kept is not None and dropped is not None and _is_like(kept, node):
                node.replace_all_uses_with(kept)
    module.graph.eliminate_dead_code()
    module.recompile()


def _other_factor(product: object, fill: object) -> Node | None:
    """x, if `product` is x times a tensor that `fill` has made."""
    if not isinstance(product, Node) or product.target is not aten.mul.Tensor:
        return None
    other, factor = product.args
    while isinstance(factor, Node) and factor.target is aten.unsqueeze.default:
        factor = factor.args[0]
    is_filled = isinstance(factor, Node) and factor.target is fill
    return other if is_filled and isinstance(other, Node) else None


def _is_like(one: Node, other: Node) -> bool:
    """Whether the sum has neither been broadcast nor widened."""
    a, b = one.meta["val"], other.meta["val"]
    return a.dtype == b.dtype and str(a.shape) == str(b.shape)  # sizes may be symbols
