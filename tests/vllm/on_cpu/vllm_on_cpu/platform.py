import torch
from vllm.platforms.cpu import CpuPlatform

_library = torch.library.Library("_C", "FRAGMENT")
_library.define("init_cpu_memory_env(int[] nodes) -> ()")
_library.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
_library.define("cpu_topk_topp_exact(Tensor(a!) logits, Tensor? k, Tensor? p) -> ()")


@torch.library.impl(_library, "cpu_topk_topp_exact", "CPU")
def _keep_likeliest(logits, k, p):
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))


def _convolve_one_token(x, states, weight, bias, activation, conv_state_indices):
    from vllm.model_executor.layers.mamba.ops.cpu.causal_conv1d import causal_conv1d_update_torch

    own = states[conv_state_indices].contiguous()
    out = causal_conv1d_update_torch(x[..., None], own, weight, bias, activation=activation)
    states[conv_state_indices] = own
    return out[..., 0]


class Platform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def register_triton_kernel_overrides(cls):
        from vllm.model_executor.layers.mamba.ops.cpu import causal_conv1d

        causal_conv1d.causal_conv1d_update_cpu = _convolve_one_token

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.compilation_config.custom_ops = ["none"]
        super().check_and_update_config(vllm_config)
