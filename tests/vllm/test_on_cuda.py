"""How vLLM's CUDA platform chooses a back end, with a stand-in for the device's answers."""

import sys
from unittest import mock

import pytest
import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.platforms.interface import DeviceCapability
from vllm.plugins import load_general_plugins
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.attention.selector import AttentionSelectorConfig

from sinkwell._vllm import backends, declining


@pytest.fixture
def choose(monkeypatch):
    load_general_plugins()
    for name in ("vllm._C", "vllm._C_stable_libtorch"):  # They need the driver.
        monkeypatch.setitem(sys.modules, name, mock.Mock())
    from vllm.platforms.cuda import CudaPlatformBase

    monkeypatch.setattr(CudaPlatformBase, "get_device_capability", lambda: DeviceCapability(9, 0))
    for module in (backends, declining):
        monkeypatch.setattr(module, "current_platform", CudaPlatformBase())

    def choose(named=None, **options):
        layer = AttentionSelectorConfig(128, torch.bfloat16, "auto", None)._replace(**options)
        with set_current_vllm_config(VllmConfig()):
            return resolve_obj_by_qualname(CudaPlatformBase.get_attn_backend_cls(named, layer))

    return choose


@pytest.mark.parametrize("named", [None, AttentionBackendEnum.TRITON_ATTN])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"has_sink": True, "has_sliding_window": True, "head_size": 64},
        {"kv_cache_dtype": "fp8", "use_batch_invariant": True, "use_kv_connector": True},
    ],
)
def test_sinkwell_is_chosen_with_the_usual_layout(choose, named, options):
    assert choose(named, **options) is backends.PlainBackend


def test_what_it_lacks_is_declined_and_not_left_to_another(choose):
    with pytest.raises(ValueError, match=r"sinkwell does not support .*per-head quant scales"):
        choose(use_per_head_quant_scales=True)
