from any_gpu.selection import *  # noqa: F403
