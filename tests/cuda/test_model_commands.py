from any_gpu.model_commands import *  # noqa: F403
