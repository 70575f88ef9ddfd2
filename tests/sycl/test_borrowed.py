from any_gpu.borrowed import *  # noqa: F403
