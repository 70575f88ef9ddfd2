from any_gpu.device_maps import *  # noqa: F403
