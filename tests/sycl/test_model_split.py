import simulated_xpu
from any_gpu.model_split import *  # noqa: F403
from any_gpu.model_split import prepare_ranks

prepare_ranks(simulated_xpu)
