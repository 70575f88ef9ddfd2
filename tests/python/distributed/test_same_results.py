"""A split model against the whole one."""

import copy

import pytest
import torch

import sinkwell as sw
from models import assert_close, random_ids, small_model, window_mask
from ranks import on_ranks, rank
from sinkwell.distributed import Shard
from sinkwell.transformers import SinkwellAssistant, SinkwellCache
from transformers import AutoModelForCausalLM

RING = {"sink_tokens": 2, "window": 14, "rewind": 8}


def stock(path, **options):
    return AutoModelForCausalLM.from_pretrained(path, attn_implementation="eager", **options)


@pytest.mark.parametrize("name", ["tied", "mistral", "qwen2", "qwen3", "gpt2"])
@on_ranks(3)
def test_logits_equal_those_of_stock_attention(folder, name):
    with Shard(folder / name, max_forward=[50, 16, 33][rank()]) as shard:
        if rank():
            shard.serve()
            return
        ids, cache = random_ids(200), SinkwellCache(shard.model)
        pieces = ids.split([150, 1, 1, 48], dim=1)
        found = [shard.model(piece, cache=cache).logits for piece in pieces]
        assert_close(torch.cat(found, 1), stock(folder / name)(ids).logits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@on_ranks(2)
def test_in_the_same_chunks_the_logits_have_the_bits_of_one_process(folder, dtype):
    with Shard(folder / "llama", dtype=dtype, max_forward=[64, 24][rank()]) as shard:
        if rank():
            shard.serve()
            return
        whole, ids = stock(folder / "llama", dtype=dtype), random_ids(300)
        caches = SinkwellCache(shard.model, **RING), SinkwellCache(whole, **RING, max_forward=24)
        found = shard.model(ids, cache=caches[0]).logits
        assert torch.equal(found, whole(ids, cache=caches[1]).logits)
        assert caches[0].bytes_in_use == caches[1].bytes_in_use


@on_ranks(3)
def test_generate_writes_what_the_whole_model_writes(folder):
    with Shard(folder / "llama", max_forward=[512, 7, 20][rank()]) as shard:
        if rank():
            shard.serve()
            return
        whole = stock(folder / "llama")

        def written(model, ids, **options):
            torch.manual_seed(1)
            cache = SinkwellCache(model, **RING)
            return model.generate(ids, cache=cache, max_new_tokens=18, **options).tolist()

        ids = random_ids(20).repeat(1, 3)
        padded = torch.cat([ids, random_ids(60)]).index_put(
            (torch.tensor(1), torch.arange(23)), torch.tensor(0)
        )
        for text, options in (
            (ids, {}),
            (ids, {"do_sample": True}),
            (ids, {"num_beams": 3}),
            (padded, {"attention_mask": padded != 0}),
        ):
            assert written(shard.model, text, **options) == written(whole, text, **options), options

        plain = written(whole, ids)
        assert written(shard.model, ids, prompt_lookup_num_tokens=8) == plain
        # The first is always right, and the second hardly ever.
        for draft in (stock(folder / "llama"), small_model()):
            draft.generation_config.update(num_assistant_tokens=8, assistant_confidence_threshold=0)
            assistant = SinkwellAssistant(draft, **RING)
            assert written(shard.model, ids, assistant_model=assistant) == plain


@on_ranks(3)
def test_trees_rewinds_and_copies_reach_every_rank(folder):
    with Shard(folder / "llama") as shard:
        if rank():
            shard.serve()
            return
        whole, text = stock(folder / "llama"), random_ids(70)
        cache = SinkwellCache(shard.model, **RING, streaming=False)

        def logits(ids, cache=cache):
            return shard.model(ids, cache=cache).logits[0]

        def expected(*pieces):
            ids = torch.cat(pieces, 1)
            return whole(ids, attention_mask=window_mask(ids.shape[1], 2, 14)).logits[0, -1]

        logits(text)
        twin, nodes = copy.copy(cache), random_ids(6)
        paths = [[0], [1], [0, 2], [0, 3], [1, 4], [0, 3, 5]]
        for kept in (paths[5], [], paths[4]):
            with cache.drafts(sw.Tree([-1, -1, 0, 0, 1, 3])) as drafts:
                for found, path in zip(logits(nodes), paths, strict=True):
                    assert_close(found, expected(text, nodes[:, path]))
                drafts.accept(kept)
            text = torch.cat([text, nodes[:, kept]], 1)

        cache.crop(-4)
        assert_close(logits(nodes)[-1], expected(text[:, :-4], nodes))
        assert_close(logits(nodes, twin)[-1], expected(text[:, :70], nodes))
        cache.reset()
        twin.reset()
        assert cache.bytes_in_use == 0


@on_ranks(2)
def test_an_input_of_nothing_but_padding_stores_nothing(folder):
    with Shard(folder / "llama") as shard:
        if rank():
            shard.serve()
            return
        cache, ids = SinkwellCache(shard.model), random_ids(5)
        output = shard.model(ids, attention_mask=torch.zeros_like(ids), cache=cache)
        assert (output.logits.count_nonzero(), cache.bytes_in_use) == (0, 0)
