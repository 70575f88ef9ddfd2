"""The types of PyTorch's devices, other than the CPU, for which sinkwell has a back end."""

GPU_KINDS = ("cuda", "xpu")
