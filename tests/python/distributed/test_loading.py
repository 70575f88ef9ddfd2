import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import sinkwell as sw
from models import random_ids
from ranks import on_ranks, rank
from sinkwell.distributed import Shard, ShardError
from sinkwell.transformers import SinkwellCache
from transformers import AutoModelForCausalLM


@pytest.mark.parametrize(
    ("name", "layer", "first", "last"),
    [
        ("llama", "layers.{}.", ["embed_tokens", "lm_head"], "norm"),
        ("tied", "layers.{}.", ["embed_tokens"], "norm"),
        ("gpt2", "h.{}.", ["wte", "wpe"], "ln_f"),
    ],
)
@on_ranks(3)
def test_a_rank_has_its_own_weights_and_no_others(folder, name, layer, first, last):
    def weights(model):
        prefix = model.base_model_prefix + "."
        return {key.removeprefix(prefix): value for key, value in model.named_parameters()}

    with Shard(folder / name, weights=[1, 3, 2]) as shard:
        assert shard.ranges == [range(1), range(1, 4), range(4, 6)]
        own = (*map(layer.format, shard.ranges[rank()]), *[first, [], [last]][rank()])
        whole = weights(AutoModelForCausalLM.from_pretrained(folder / name))
        expected = {key: value for key, value in whole.items() if key.startswith(own)}
        torch.testing.assert_close(weights(shard.model), expected, rtol=0, atol=0)
        if rank():
            shard.serve()


@on_ranks(2)
def test_a_rank_does_not_read_the_weights_of_others(folder):
    import transformers.core_model_loading as loader

    read, materialise = [], loader._materialize_copy

    def counting(*args, **kwargs):
        read.append((tensor := materialise(*args, **kwargs)).numel())
        return tensor

    loader._materialize_copy = counting
    with Shard(folder / "llama") as shard:
        assert sum(read) == shard.model.num_parameters()
        if rank():
            shard.serve()


# What the last rank is started with, and the words of the refusal.
ODD_STARTS = [
    ({"name": "gpt2"}, "the model's model_type: rank 0 has 'llama', and rank 2 has 'gpt2'"),
    ({"name": "other_rope"}, "differ in the model's rope_parameters"),
    ({"name": "tuned"}, "differ in the model's weights"),
    ({"dtype": torch.bfloat16}, "differ in dtype"),
    ({"weights": [4, 1, 1]}, r"layers per rank: rank 0 has \[2, 2, 2\], and rank 2 has \[4,"),
    ({"settings": {"window": 9}}, "differ in window: rank 0 has 8, and rank 2 has 9"),
    ({"weights": [1, 1]}, "2 weights for 3 ranks"),
    ({"weights": [1, 0, 1]}, "must be positive"),
    ({"max_bytes": "1GiB"}, "max_bytes is '1GiB'"),
    ({"max_forward": 0}, "max_forward is 0"),
    ({"dtype": "f32"}, "dtype is 'f32'"),
]


@on_ranks(3)
def test_every_rank_hears_of_one_that_was_started_wrongly(folder):
    for odd, words in ODD_STARTS:
        options = {"name": "llama", "settings": {"window": 8}} | (odd if rank() == 2 else {})
        with pytest.raises((sw.ArgumentError, ShardError), match=words):
            Shard(folder / options.pop("name"), **options)


@pytest.fixture
def incomplete(folder, tmp_path):
    shutil.copytree(folder / "llama", tmp_path / "model")
    weights = load_file(folder / "llama/model.safetensors")
    del weights["model.layers.5.mlp.up_proj.weight"]
    save_file(weights, tmp_path / "model/model.safetensors", {"format": "pt"})
    return tmp_path / "model"


@on_ranks(2)
def test_a_missing_weight_stops_every_rank(incomplete):
    with pytest.raises(sw.Error, match=r"its weights lack layers\.5\.mlp\.up_proj\.weight"):
        Shard(incomplete)


@on_ranks(2)
def test_a_part_cannot_be_mistaken_for_a_whole_model(folder):
    with Shard(folder / "llama") as shard:
        if rank():
            with pytest.raises(sw.StateError, match="only rank 0 makes caches"):
                SinkwellCache(shard.model)
            return shard.serve()
        with pytest.raises(sw.StateError, match="runs only with cache="):
            shard.model(random_ids(5))
        with pytest.raises(sw.StateError, match="rank 0 uses the model"):
            shard.serve()
        cache = SinkwellCache(shard.model)
        with pytest.raises(sw.ArgumentError, match="output_hidden_states"):
            shard.model(random_ids(5), cache=cache, output_hidden_states=True)
        assert (cache.get_seq_length(), cache.bytes_in_use) == (0, 0)
    with pytest.raises(ShardError, match="has closed its Shard"):
        shard.model(random_ids(5), cache=cache)
    return None


def test_a_shard_needs_torchrun(folder):
    with pytest.raises(sw.StateError, match="Start it with torchrun"):
        Shard(folder / "llama")
