import pytest
from any_gpu.models import *  # noqa: F403
from gpu_models import on, tiny_model

import sinkwell as sw


def test_a_model_on_a_gpu_is_not_exported(gpu):
    pytest.importorskip("executorch")
    from sinkwell.executorch import replace_cache

    with pytest.raises(sw.DeviceError, match="a program runs on the CPU"):
        replace_cache(on(gpu, tiny_model()))
