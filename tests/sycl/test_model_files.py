from any_gpu.model_files import *  # noqa: F403
