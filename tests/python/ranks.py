"""Runs a test's body in several processes, set up as torchrun would set them up.

They are forked from a server that has imported PyTorch once, so a launch is cheap.
"""

import functools
import multiprocessing
import os
import runpy
import time
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

# The server is not given sys.path.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *("thrift", "pytest", "models", "sinkwell.cli.generate.run", "sinkwell.cli.shared.split"),
        *(
            f"transformers.models.{name}.modeling_{name}"
            for name in ("llama", "gpt2", "mistral", "qwen2", "qwen3")
        ),
    ]
)
PATIENCE = 300


def rank():
    return int(os.environ["RANK"])


def _run_rank(file, name, arguments, environment, outcome):
    os.environ.update(environment)
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            runpy.run_path(file)[name].__wrapped__(**arguments)
    except BaseException:
        outcome.send(f"rank {rank()}: {traceback.format_exc()}")
    else:
        outcome.send(None)


def _outcome(pipe, deadline):
    try:
        return pipe.recv() if pipe.poll(deadline - time.monotonic()) else "a rank never finished"
    except EOFError:
        return "a rank died"


def _launch(size, casualty, test, arguments):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(size)),
        **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)},
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    processes, pipes = [], []
    try:
        for index in range(size):
            environment = shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(index))
            ours, theirs = PROCESSES.Pipe(duplex=False)
            job = (test.__code__.co_filename, test.__name__, arguments, environment, theirs)
            process = PROCESSES.Process(target=_run_rank, args=job)
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        deadline = time.monotonic() + PATIENCE
        return [_outcome(pipe, deadline) for i, pipe in enumerate(pipes) if i != casualty]
    finally:
        for process in processes:
            process.kill()
            process.join()


def on_ranks(size):
    """The test passes if it does on every rank, but for the one that its `casualty` names."""

    def decorate(test):
        @functools.wraps(test)
        def launch(**arguments):
            outcomes = _launch(size, arguments.get("casualty"), test, arguments)
            if any(outcomes):
                pytest.fail("\n".join(filter(None, outcomes)), pytrace=False)

        return launch

    return decorate
