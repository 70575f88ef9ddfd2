"""A layer split whose ranks have GPUs. They share one where there is no second."""

import io
import os
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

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


def prepare_ranks(harness):
    """They have to load the back end's harness before anything of sinkwell's."""
    folders = (Path(harness.__file__).parent, Path(__file__).parents[1])
    os.environ["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], *map(str, folders)])
    PROCESSES.set_forkserver_preload(
        [
            *(harness.__name__, "thrift", "gpu_models", "sinkwell.cli.generate.run"),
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
    [("llama", ["gpu", "gpu"]), ("gpt2", ["cpu", "gpu"]), ("llama", ["gpu", "cpu"])],
)
@on_ranks(2)
def test_each_rank_runs_on_its_own_device(gpus, kind, folder, model_type, devices):
    own = {"gpu": kind, "cpu": "cpu"}[devices[rank()]]
    with gpus(), Shard(folder / model_type, device=own) as shard:
        gpu = f"{kind}:{rank() % torch.get_device_module(kind).device_count()}"
        assert str(shard.model.device) == {"gpu": gpu, "cpu": "cpu"}[devices[rank()]]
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
                new_cache(model.to(gpu))


@pytest.mark.skipif(not all(map(find_spec, ("rich", "chardet"))), reason="needs rich and chardet")
@on_ranks(2)
def test_a_command_takes_a_device_for_each_rank(gpus, kind, folder):
    flags = [f"--device={kind},{kind}:0", "--dtype=f32", "--storage=f16", "--max-new-tokens=1"]
    with gpus(), redirect_stdout(io.StringIO()) as out:
        assert main(["generate", "11 12 13", "--model", str(folder / "llama"), *flags]) == 0
    if rank() == 0:
        logits = tiny_model()(torch.tensor([[11, 12, 13]])).logits[0, -1]
        assert_close(logits[int(out.getvalue())], logits.max())
