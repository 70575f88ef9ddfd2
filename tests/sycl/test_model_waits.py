from any_gpu.model_waits import *  # noqa: F403
