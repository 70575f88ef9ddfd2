"""After a refusal or a failure on one rank, the text goes on as if the call had not been made."""

import copy

import pytest
import torch

import sinkwell as sw
from interrupts import at_every_line
from models import assert_close, random_ids, window_mask
from ranks import on_ranks, rank
from sinkwell.distributed import Shard, ShardError
from sinkwell.transformers import SinkwellCache
from transformers import AutoModelForCausalLM

RING = {"sink_tokens": 2, "window": 14, "rewind": 0, "streaming": False}
TEXT = random_ids(230)


def fail_once_at(shard, positions, kind=RuntimeError):
    """In the rank's last layer, so that its others have stored the chunk."""
    pending = set(positions)

    def fail(module, args, kwargs):
        if reached := pending & set(kwargs["position_ids"][0].tolist()):
            pending.remove(min(reached))
            raise kind("out of luck")

    layer = shard.model.base_model.layers[shard.ranges[rank()][-1]]
    layer.register_forward_pre_hook(fail, with_kwargs=True)


def reader(model, path, cache, mask=None):
    """Feeds the text up to a column, and checks the logits against stock attention."""
    expected = AutoModelForCausalLM.from_pretrained(path)(TEXT, attention_mask=mask).logits

    def read_to(end):
        columns = slice(cache.get_seq_length(), end)
        assert_close(model(TEXT[:, columns], cache=cache).logits, expected[:, columns])

    return read_to


@pytest.mark.parametrize(
    ("culprit", "kind"),
    [(0, KeyboardInterrupt), (1, RuntimeError), (2, MemoryError)],
)
@on_ranks(3)
def test_a_failure_on_one_rank_undoes_the_call_on_all(folder, culprit, kind):
    with Shard(folder / "llama", max_forward=10) as shard:
        if rank() == culprit:
            fail_once_at(shard, [35, 60, 125, 222], kind)
        if rank():
            shard.serve()
            return
        cache = SinkwellCache(shard.model, **RING)
        read_to = reader(shard.model, folder / "llama", cache, window_mask(230, 2, 14))
        words = f"rank {culprit}: {kind.__name__}: out of luck" if culprit else "out of luck"

        def fails(call):
            before = cache.get_seq_length(), cache.bytes_in_use
            with pytest.raises(ShardError if culprit else kind, match=words):
                call()
            assert (cache.get_seq_length(), cache.bytes_in_use) == before

        # A first prompt, one token, and many chunks on a ring that has wrapped.
        for end in (60, 61, 220):
            fails(lambda end=end: read_to(end))
            read_to(end)

        def verify():
            with cache.drafts(sw.Tree([-1, 0, 1])) as drafts:
                drafts.accept([0, 1])
                shard.model(TEXT[:, :3], cache=cache)

        fails(verify)
        read_to(230)


@on_ranks(2)
def test_a_tree_whose_forward_failed_on_one_rank_cannot_be_kept(folder):
    with Shard(folder / "llama") as shard:
        if rank():
            fail_once_at(shard, [20])
            shard.serve()
            return
        cache = SinkwellCache(shard.model)
        read_to = reader(shard.model, folder / "llama", cache)
        read_to(20)

        def verify_regardless():
            with cache.drafts(sw.Tree([-1, 0])) as drafts:
                drafts.accept([0])
                with pytest.raises(ShardError):
                    shard.model(TEXT[:, :2], cache=cache)

        with pytest.raises(sw.StateError):
            verify_regardless()
        read_to(40)


@on_ranks(2)
def test_without_room_to_overlap_a_failure_keeps_the_same_chunks_on_all_ranks(folder):
    # Three layers' pages of 64 tokens: one for the sink tokens, and two for the window.
    with Shard(folder / "llama", max_forward=10, max_bytes=3 * 3 * 64 * 256) as shard:
        if rank():
            fail_once_at(shard, [125])
            shard.serve()
            return
        cache = SinkwellCache(shard.model, **RING)
        read_to = reader(shard.model, folder / "llama", cache, window_mask(230, 2, 14))
        read_to(60)
        with pytest.raises(ShardError, match="out of luck"):
            read_to(230)
        assert cache.get_seq_length() == 120
        read_to(230)


@on_ranks(3)
def test_what_only_the_last_rank_refuses_changes_no_rank(folder):
    with Shard(folder / "qwen2", max_forward=4 if rank() == 2 else None) as shard:
        if rank():
            shard.serve()
            return
        cache = SinkwellCache(shard.model, rewind=3)
        read_to = reader(shard.model, folder / "qwen2", cache)
        read_to(50)
        with pytest.raises(sw.Error, match="rank 2: rewind"):
            cache.crop(-4)
        with pytest.raises(sw.ArgumentError, match=r"rank 2: .* max_forward is 4"):
            cache.drafts(sw.Tree([-1] * 5)).__enter__()
        assert cache.get_seq_length() == 50
        cache.crop(-3)
        read_to(70)

        # The first row is short enough to go back any distance, and the second is not.
        rows, mask = SinkwellCache(shard.model, rewind=3), torch.ones(2, 50)
        mask[0, :40] = 0
        shard.model(random_ids(50, rows=2), attention_mask=mask, cache=rows)
        with pytest.raises(sw.Error, match="rank 2: rewind"):
            rows.crop(-4)
        assert rows.get_seq_length() == 50


@on_ranks(3)
def test_a_token_that_one_rank_has_no_room_for_is_stored_on_none(folder):
    two_pages = 2 * 2 * 64 * 256
    with Shard(folder / "llama", max_bytes=two_pages if rank() == 1 else None) as shard:
        if rank():
            shard.serve()
            return
        cache = SinkwellCache(shard.model)
        read_to = reader(shard.model, folder / "llama", cache)
        read_to(64)
        twin = copy.copy(cache)
        shard.model(TEXT[:, :1], cache=twin)
        with pytest.raises(sw.CapacityError, match="rank 1: step"):
            read_to(65)
        assert (cache.get_seq_length(), cache.bytes_in_use) == (64, 3 * two_pages)
        twin.reset()
        read_to(65)


@on_ranks(2)
def test_an_interrupt_at_any_line_on_rank_0_leaves_the_ranks_in_step(folder):
    with Shard(folder / "llama", max_forward=2) as shard:
        if rank():
            shard.serve()
            return
        expected = AutoModelForCausalLM.from_pretrained(folder / "llama")(TEXT[:, :12]).logits
        start = SinkwellCache(shard.model)
        shard.model(TEXT[:, :4], cache=start)

        def act(cache):
            shard.model(TEXT[:, 4:8], cache=cache)
            cache.crop(-1)

        def check(cache):
            length = cache.get_seq_length()
            found = shard.model(TEXT[:, length : length + 1], cache=cache).logits
            assert_close(found, expected[:, length : length + 1])

        where = ("/sinkwell/distributed/", "/_text/batch.py")
        assert at_every_line(lambda: copy.copy(start), act, check, where) > 100
