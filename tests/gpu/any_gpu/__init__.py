"""Tests that the folder of each GPU's back end imports, and gives its own fixtures.

`kind` is "cuda" or "xpu". `gpu` and `second` are devices beside the CPU, which may be simulated.
`device` is for a test whose tensors all lie on it, and `real_gpu` skips unless PyTorch has one.
"""
