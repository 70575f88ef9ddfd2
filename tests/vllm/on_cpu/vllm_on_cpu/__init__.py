"""Runs PyPI's vLLM, which is built for CUDA, on a CPU. This is only for the tests.

The scheduler, the model runner and the models are vLLM's own. Its Triton kernels run in Triton's
interpreter, and its layers in plain PyTorch. It has no attention of its own here.
"""

import os


def choose_platform():
    # With no device listed, vLLM keeps Triton although it finds no driver.
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    return "vllm_on_cpu.platform.Platform"
