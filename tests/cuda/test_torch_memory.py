import ctypes
import re
from ctypes import CFUNCTYPE, POINTER, c_int32, c_uint64, c_void_p
from pathlib import Path

import emulated
import pytest
import torch

import sinkwell as sw
from sinkwell import _torch_gpu

TORCH_MEMORY = _torch_gpu.torch_memory
Out = POINTER(c_void_p)


@pytest.fixture
def allocated(gpu):
    """Gives the bytes that PyTorch has lent. The emulation has stand-ins for its functions."""
    if torch.version.cuda is None or torch.__version__ < "2.11":
        pytest.skip("this PyTorch may lend no CUDA memory")
    if not emulated.CORE:
        yield torch.cuda.memory_allocated
        return
    lent, entered = {}, []

    def enter(index, guard):
        entered.append(index)
        guard[0] = 1
        return 0

    def allocate(size, memory):
        whole = torch.empty(size + 512, dtype=torch.uint8)
        memory[0] = whole.data_ptr() + -whole.data_ptr() % 512
        lent[memory[0]] = whole[:size]
        return entered != [0]

    own = {
        "enter_device": CFUNCTYPE(c_int32, c_int32, Out)(enter),
        "leave_device": CFUNCTYPE(c_int32, c_void_p)(lambda guard: entered.pop()),
        "allocate": CFUNCTYPE(c_int32, c_uint64, Out)(allocate),
        "free": CFUNCTYPE(c_int32, c_void_p)(lambda memory: lent.pop(memory) is None),
        "get_stream": CFUNCTYPE(c_int32, c_int32, Out)(lambda index, stream: 0),
    }
    addresses = {name: ctypes.cast(own[name], c_void_p).value for name in own}
    memory = TORCH_MEMORY(None)._replace(**addresses)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_torch_gpu, "torch_memory", lambda index: memory)
        yield lambda: sum(map(len, lent.values()))


@pytest.mark.skipif(torch.__version__ < "2.11", reason="this PyTorch may lend no CUDA memory")
def test_pytorch_declares_its_functions_as_the_stand_ins_take_them():
    header = Path(torch.__file__).parent / "include/torch/csrc/inductor/aoti_torch/c/shim.h"
    text = re.sub("//.*", "", header.read_text())
    declared = [
        re.search(rf"{name}\(([^)]*)", text)[1].split()[::2] for name in _torch_gpu._FUNCTIONS
    ]
    assert declared == [
        ["int32_t", "CUDAGuardHandle*"],
        ["CUDAGuardHandle"],
        ["uint64_t", "void**"],
        ["void*"],
        ["int32_t", "void**"],
    ]


def test_pages_come_from_pytorch_within_max_bytes_and_go_back(gpu, allocated):
    layers = [sw.Layer(kv_heads=2, head_dim=64), sw.Layer(kv_heads=1, head_dim=256, window=9)]
    x = torch.ones(5, 2, 64, device=gpu)
    before, budget = allocated(), 3 << 20
    cache = sw.Cache(layers, max_bytes=budget, device=gpu)
    sequence = cache.new_sequence()
    step = cache.step({sequence: 2048})
    assert cache.bytes_in_use == budget
    assert allocated() - before == budget
    step.abort()
    cache.trim()
    assert allocated() == before

    step = cache.step({sequence: 5})
    sw.attention(step=step, layer=0, query=x, key=x, value=x, out=x)
    assert x.cpu().eq(1).all()
    assert allocated() > before
    del step, sequence, cache
    assert allocated() == before
