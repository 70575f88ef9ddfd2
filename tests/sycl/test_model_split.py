import simulated_xpu
from any_gpu.model_split import (  # noqa: F401
    folder,
    prepare_ranks,
    test_a_command_takes_a_device_for_each_rank,
)

prepare_ranks(simulated_xpu)
