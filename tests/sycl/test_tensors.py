from any_gpu.tensors import *  # noqa: F403
