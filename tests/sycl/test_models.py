from any_gpu.models import *  # noqa: F403
