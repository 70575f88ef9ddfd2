"""The back end for vLLM, on recorded calls and in a padded graph."""

from contextlib import nullcontext

import emulated
import pytest
import torch

from sinkwell.flash_attn import check_device
from vllm_calls import relative_error, requests
from vllm_replay import back_end, replayed, scales, step_of


@pytest.fixture
def host():
    with back_end("cuda") as made:
        yield made


@pytest.mark.parametrize("recording", ["window_in_small_blocks", "sinks", "alibi", "encoder"])
def test_each_recorded_request_is_right(host, device, recording):
    for each in requests(replayed(host, recording, device)):
        assert relative_error(each.out, each.expected()) < 1e-3
    check_device()


@pytest.fixture
def _graph_memory(simulation):
    """PyTorch keeps what is allocated during a capture for as long as the graph."""
    with simulation.keeping() if simulation else nullcontext():
        yield


@pytest.mark.usefixtures("_graph_memory")
@pytest.mark.parametrize(("kind", "stored"), [("auto", torch.float16), ("fp8", torch.uint8)])
def test_one_padded_graph_serves_steps_of_any_size(host, gpu, record_waits, kind, stored):
    """Keys are 0, so an output is the mean of a request's values."""
    attention = host.layers.PlainAttention(1, 64, 1.0, kv_cache_dtype=kind)
    cache = torch.zeros(3, 16, 1, 128, dtype=stored, device=gpu).transpose(1, 2)
    zeros, values, out = (torch.zeros(4, 1, 64, dtype=torch.float16, device=gpu) for _ in "zvo")
    slots = torch.full([4], -1, device=gpu)
    step = step_of(host, [0, 1, 2, 3, 4], [1] * 4, [[0]] * 4, device=gpu)
    owner = scales(value=2.0, device=gpu)

    def layer():
        attention.do_kv_cache_update(owner, zeros, values, cache, slots)
        attention.forward(owner, zeros, zeros, values, cache, step, out)

    with record_waits() as waits:
        layer()
    assert not waits
    with emulated.captured() as launch:
        layer()

    def run(numbers, *buffers):
        values.copy_(torch.tensor(numbers)[:, None, None].expand(4, 1, 64))
        targets = slots, step.query_start_loc, step.seq_lens, step.block_table[:, 0]
        for target, given in zip(targets, buffers, strict=True):
            target.copy_(torch.tensor(given))
        launch()
        return out[:, 0, 0].tolist()

    both = run([2, 4, 8, 99], [16, 17, 32, -1], [0, 2, 3, 3, 3], [2, 1, 0, 0], [1, 2, 0, 0])
    assert both[:3] == [2, 3, 8]
    alone = run([4, 99, 99, 99], [33, -1, -1, -1], [0, 1, 1, 1, 1], [2, 0, 0, 0], [2, 0, 0, 0])
    assert alone[0] == 6
    check_device()
