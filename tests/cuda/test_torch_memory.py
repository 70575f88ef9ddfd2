import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int32, c_int64, c_void_p

import emulated
import pytest
import torch

import sinkwell as sw
from sinkwell import _cuda

TORCH_MEMORY = _cuda.torch_memory
SIZES = POINTER(c_int64)
Empty = CFUNCTYPE(c_int32, c_int64, SIZES, SIZES, c_int32, c_int32, c_int32, POINTER(c_void_p))
Delete = CFUNCTYPE(c_int32, c_void_p)
Stream = CFUNCTYPE(c_int32, c_int32, c_void_p)


@pytest.fixture
def allocated(cuda):
    """Gives the bytes that PyTorch has lent, which for the emulation are the CPU's."""
    if not emulated.CORE:
        yield torch.cuda.memory_allocated
        return
    if torch.version.cuda is None:
        pytest.skip("this PyTorch was built without CUDA")
    real, lent = TORCH_MEMORY(None), {}

    def empty(rank, sizes, strides, dtype, kind, index, tensor):
        assert (kind, index) == (1, 0)  # cuda:0
        status = Empty(real.empty_strided)(rank, sizes, strides, dtype, 0, -1, tensor)
        lent[tensor[0]] = sizes[0]
        return status

    def delete(tensor):
        del lent[tensor]
        return Delete(real.delete_tensor)(tensor)

    own = {"empty_strided": Empty(empty), "delete_tensor": Delete(delete)}
    own["get_stream"] = Stream(lambda index, stream: 0)
    memory = real._replace(**{name: ctypes.cast(own[name], c_void_p).value for name in own})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_cuda, "torch_memory", lambda index: memory)
        yield lambda: sum(lent.values())


def test_pages_come_from_pytorch_within_max_bytes_and_go_back(cuda, allocated):
    layers = [sw.Layer(kv_heads=2, head_dim=64), sw.Layer(kv_heads=1, head_dim=256, window=9)]
    x = torch.ones(5, 2, 64, device=cuda)
    before, budget = allocated(), 3 << 20
    cache = sw.Cache(layers, max_bytes=budget, device=cuda)
    sequence = cache.new_sequence()
    step = cache.step({sequence: 2048})
    assert cache.bytes_in_use == budget
    assert budget <= allocated() - before < 1.02 * budget
    step.abort()
    cache.trim()
    assert allocated() == before

    step = cache.step({sequence: 5})
    sw.attention(step=step, layer=0, query=x, key=x, value=x, out=x)
    assert x.cpu().eq(1).all()
    assert allocated() > before
    del step, sequence, cache
    assert allocated() == before
