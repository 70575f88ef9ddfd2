import os
import signal
import threading
import time

import pytest

from models import random_ids
from ranks import PATIENCE, on_ranks, rank
from sinkwell.distributed import Shard, ShardError
from sinkwell.transformers import SinkwellCache

TIMEOUT = 3
# For a loaded machine.
LEEWAY = 5


def take_part(shard):
    with shard:
        if rank():
            shard.serve()
        else:
            cache = SinkwellCache(shard.model)
            shard.model.generate(random_ids(50), cache=cache, max_new_tokens=20)


def strike_at(shard, position, blow):
    def hook(module, args, kwargs):
        if position in kwargs["position_ids"]:
            blow()

    layer = shard.model.base_model.layers[shard.ranges[rank()].start]
    layer.register_forward_pre_hook(hook, with_kwargs=True)


@pytest.mark.parametrize(("casualty", "position"), [(0, 55), (1, 25), (2, 55)])
@on_ranks(3)
def test_when_a_rank_is_killed_the_others_stop_without_waiting_for_the_timeout(
    folder, casualty, position
):
    shard = Shard(folder / "llama", max_forward=10, timeout=10 * PATIENCE)
    if rank() == casualty:
        strike_at(shard, position, lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(ShardError, match=f"rank {casualty} has died") as stop:
        take_part(shard)
    assert stop.value.lost


@pytest.mark.parametrize(("casualty", "how"), [(0, "frozen"), (1, "stuck in a layer")])
@on_ranks(3)
def test_when_a_rank_hangs_the_others_stop_after_the_timeout(folder, tmp_path, casualty, how):
    def hang():
        (tmp_path / "since").write_text(str(time.time()))
        if how == "frozen":
            os.kill(os.getpid(), signal.SIGSTOP)
        threading.Event().wait()

    shard = Shard(folder / "llama", timeout=TIMEOUT)
    if rank() == casualty:
        strike_at(shard, 55, hang)
    with pytest.raises(ShardError, match=f"rank {casualty} has been silent for 3 seconds"):
        take_part(shard)
    assert time.time() - float((tmp_path / "since").read_text()) < TIMEOUT + LEEWAY


@on_ranks(2)
def test_an_idle_rank_0_and_a_slow_chunk_may_last_longer_than_the_timeout(folder):
    shard = Shard(folder / "llama", weights=[1, 5], timeout=TIMEOUT)
    if rank() == 0:
        time.sleep(TIMEOUT + 0.5)
    else:
        for layer in shard.model.layers[1:]:
            layer.register_forward_hook(lambda _, __, out: time.sleep(0.7 * (out.shape[1] > 1)))
    take_part(shard)


@on_ranks(3)
def test_the_others_hear_why_rank_0_has_stopped_and_can_start_again(folder):
    def give_up():
        with Shard(folder / "llama") as shard:
            if rank() == 0:
                raise KeyError("no such user")
            shard.serve()

    with pytest.raises(ShardError if rank() else KeyError, match="no such user"):
        give_up()
    take_part(Shard(folder / "gpt2"))
