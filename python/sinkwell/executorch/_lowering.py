"""From a traced graph to a program, with XNNPACK for all that it computes rightly."""

import warnings
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import GeluConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower


class _ExactGelu(GeluConfig):  # type: ignore[misc]
    """In ExecuTorch 1.5, XNNPACK also takes the tanh form, Gemma's, and computes the exact one."""

    def check_constraints(self, node: torch.fx.Node, ep: object) -> bool:
        is_exact = node.kwargs.get("approximate", "none") == "none"
        return bool(is_exact and super().check_constraints(node, ep))


def lower(program: torch.export.ExportedProgram, constants: dict[str, Any]) -> Any:
    configs = [_ExactGelu if each is GeluConfig else each for each in ALL_PARTITIONER_CONFIGS]
    with warnings.catch_warnings():
        # A ring needs no initial state.
        warnings.filterwarnings("ignore", "Mutation on a buffer in the model is detected")
        return to_edge_transform_and_lower(
            program,
            partitioner=[XnnpackPartitioner(configs)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
            constant_methods=constants,
        ).to_executorch(ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True))
