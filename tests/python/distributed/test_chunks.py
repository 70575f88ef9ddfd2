"""How long chunks are, and when each rank works on them."""

import pytest

import sinkwell as sw
from models import assert_close, random_ids, window_mask
from ranks import PROCESSES, on_ranks, rank
from sinkwell.distributed import Shard
from sinkwell.transformers import SinkwellCache
from transformers import AutoModelForCausalLM

RING = {"sink_tokens": 0, "window": 64, "rewind": 0, "streaming": False}
# Two layers of two heads of 16, keys and values, in float32.
BYTES_PER_TOKEN = 2 * 2 * 16 * 2 * 4


def on_each_chunk(shard, call):
    """Calls `call` with a chunk's length as it enters this rank's first layer."""
    layer = shard.model.base_model.layers[shard.ranges[rank()].start]
    layer.register_forward_pre_hook(lambda _, args: call(args[0].shape[1]))


@pytest.fixture
def barrier():
    return PROCESSES.Barrier(3, timeout=60)


@pytest.mark.parametrize("warm", [False, True])
@on_ranks(3)
def test_three_ranks_work_on_three_chunks_at_once(folder, barrier, warm):
    with Shard(folder / "llama", max_forward=10, timeout=300) as shard:
        chunks = []

        def meet(length):
            chunks.append(length)
            # Rank 0 in its third chunk, rank 1 in its second and rank 2 in its first.
            if length == 10 and chunks.count(10) == 3 - rank():
                barrier.wait()

        on_each_chunk(shard, meet)
        if rank():
            shard.serve()
        else:
            cache = SinkwellCache(shard.model, **RING)
            for length in [9] * 10 * warm + [45]:
                shard.model(random_ids(length), cache=cache)
        assert chunks[-5:] == [10, 10, 10, 10, 5]


@on_ranks(3)
def test_all_ranks_take_the_chunks_that_the_smallest_budget_allows(folder):
    limits = [{"max_forward": 300}, {}, {"max_bytes": 256 * BYTES_PER_TOKEN}][rank()]
    with Shard(folder / "llama", **limits) as shard:
        chunks = []
        on_each_chunk(shard, chunks.append)
        if rank():
            shard.serve()
        else:
            cache, ids = SinkwellCache(shard.model, **RING), random_ids(1200)
            # For the second half, the last rank has no room to keep the first beside it.
            halves = [shard.model(half, cache=cache).logits for half in ids.chunk(2, 1)]
            whole = AutoModelForCausalLM.from_pretrained(folder / "llama")
            expected = whole(ids, attention_mask=window_mask(1200, 0, 64)).logits
            for found, half in zip(halves, expected.chunk(2, 1), strict=True):
                assert_close(found, half)
        # Four pages of 64 hold a window of 64 and 129 new ones, even from a page's last slot.
        assert (sum(chunks), max(chunks), chunks[:5]) == (1200, 129, [129] * 4 + [84])


@on_ranks(3)
def test_a_prompt_that_one_rank_has_no_room_for_is_refused_before_any_work(folder):
    with Shard(folder / "llama", max_bytes=128 * BYTES_PER_TOKEN if rank() == 1 else None) as shard:
        chunks = []
        on_each_chunk(shard, chunks.append)
        if rank():
            shard.serve()
        else:
            cache = SinkwellCache(shard.model, max_forward=64)
            with pytest.raises(sw.CapacityError, match=r"rank 1: .* 129 tokens") as refusal:
                shard.model(random_ids(129), cache=cache)
            assert refusal.value.shortfall == 64 * BYTES_PER_TOKEN
            assert (cache.get_seq_length(), cache.bytes_in_use) == (0, 0)
            shard.model(random_ids(128), cache=cache)
            assert cache.bytes_in_use == 3 * 128 * BYTES_PER_TOKEN
        assert chunks == [64, 64]
