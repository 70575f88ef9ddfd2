"""A layer split whose ranks have GPUs. They share one where there is no second."""

import io
import os
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import emulated
import pytest
import torch
from gpu_models import (
    GREEDY,
    assert_close,
    assert_generated_by,
    left_padded,
    new_cache,
    save_with_words,
    tiny_model,
)

import sinkwell as sw
from models import random_ids
from ranks import PROCESSES, on_ranks, rank
from sinkwell.cli import main
from sinkwell.distributed import Shard

# The ranks have to load the emulation before anything of sinkwell's.
os.environ["PYTHONPATH"] += os.pathsep + str(Path(__file__).parent)
PROCESSES.set_forkserver_preload(
    [
        *("emulated", "thrift", "gpu_models", "sinkwell.cli.generate.run"),
        *(f"transformers.models.{name}.modeling_{name}" for name in ("llama", "gpt2")),
    ]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    for model_type in ("llama", "gpt2"):
        save_with_words(tiny_model(model_type), folder / model_type)
    return folder


@pytest.mark.parametrize(
    ("model_type", "devices"),
    [("llama", ["cuda", "cuda"]), ("gpt2", ["cpu", "cuda"]), ("llama", ["cuda", "cpu"])],
)
@on_ranks(2)
def test_each_rank_runs_on_its_own_device(folder, model_type, devices):
    with emulated.gpus(), Shard(folder / model_type, device=devices[rank()]) as shard:
        gpu = f"cuda:{rank() % torch.cuda.device_count()}"
        assert str(shard.model.device) == {"cuda": gpu, "cpu": "cpu"}[devices[rank()]]
        if rank():
            shard.serve()
            return
        model, ids = shard.model, random_ids(9, rows=2)
        mask = left_padded(ids, 0, 2)
        given = {"attention_mask": mask.to(model.device), "cache": new_cache(model, max_forward=4)}
        output = model.generate(ids.to(model.device), max_new_tokens=3, **given, **GREEDY)
        assert_generated_by(tiny_model(model_type), output, mask)
        if devices[0] == "cpu":
            with pytest.raises(sw.DeviceError, match="Give the device to Shard"):
                new_cache(model.cuda())


@pytest.mark.skipif(not all(map(find_spec, ("rich", "chardet"))), reason="needs rich and chardet")
@on_ranks(2)
def test_a_command_takes_a_device_for_each_rank(folder):
    flags = ["--device=cuda,cuda:0", "--dtype=f32", "--storage=f16", "--max-new-tokens=1"]
    with emulated.gpus(), redirect_stdout(io.StringIO()) as out:
        assert main(["generate", "11 12 13", "--model", str(folder / "llama"), *flags]) == 0
    if rank() == 0:
        logits = tiny_model()(torch.tensor([[11, 12, 13]])).logits[0, -1]
        assert_close(logits[int(out.getvalue())], logits.max())
