"""llama.cpp's own programs with the back end. `make test-ggml` builds them and the model."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from ggml_graphs import back_end_for

LLAMA_CPP = Path(sys.prefix) / "llama.cpp"
PROGRAMS = LLAMA_CPP / "build/bin"
MODEL = ["--model", LLAMA_CPP / "model.gguf", "--flash-attn", "on"]
TEXT = LLAMA_CPP / "source/docs/build.md"
# With these, the scheduler logs which back end computes each node.
SHOW_NODES = {"GGML_SCHED_DEBUG": "1"}
OUR_SPLIT = re.compile(r"SPLIT #\d+: sinkwell")


@pytest.fixture(scope="module")
def back_end():
    return back_end_for(LLAMA_CPP / "source")


@pytest.fixture
def with_back_end(back_end):
    """This build has the CPU's back end built in, so most programs ignore GGML_BACKEND_PATH."""
    return os.environ | {"LD_PRELOAD": str(back_end)}


def output_of(program, *arguments, env):
    run = subprocess.run(
        [PROGRAMS / program, *arguments],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert run.returncode == 0, run.stdout[-3000:]
    return run.stdout


def test_backend_ops_pass(back_end):
    environment = os.environ | {"GGML_BACKEND_PATH": str(back_end)}
    said = output_of(
        "test-backend-ops", "test", "-b", "sinkwell", "-o", "FLASH_ATTN_EXT", env=environment
    )
    passed, run = map(int, re.search(r"(\d+)/(\d+) tests passed", said).groups())
    print(f"\n{run} cases run, {said.count('not supported')} declined")
    assert passed == run > 1000


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_perplexity_agrees_with_stock(with_back_end, cache_type):
    arguments = [*MODEL, "--file", TEXT, "--ctx-size", "2048", "--chunks", "2", "--verbose"]
    arguments += ["--cache-type-k", cache_type, "--cache-type-v", cache_type]
    said = [
        output_of("llama-perplexity", *arguments, env=env | SHOW_NODES)
        for env in (os.environ, with_back_end)
    ]
    stock, ours = (float(re.search(r"Final estimate: PPL = ([\d.]+)", each)[1]) for each in said)
    print(f"\nperplexity with {cache_type}: {stock} stock, {ours} with the back end")
    assert [bool(OUR_SPLIT.search(each)) for each in said] == [False, True]
    assert ours == pytest.approx(stock, rel=0.005)


@contextmanager
def server(log, *arguments, env):
    """Yields a function that completes a prompt."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        data = body and json.dumps(body).encode()
        with opener.open(f"http://127.0.0.1:{port}/{path}", data, timeout=300) as answer:
            return json.load(answer)

    command = [PROGRAMS / "llama-server", *MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("w") as file,
        subprocess.Popen([*command, *arguments], env=env, stdout=file, stderr=file) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                assert process.poll() is None, log.read_text()[-3000:]
                assert time.monotonic() < deadline
                try:
                    ask("health")
                    break
                except OSError:
                    time.sleep(0.2)
            options = {"n_predict": 12, "temperature": 0}
            yield lambda prompt: ask("completion", {"prompt": prompt, **options})
        finally:
            process.kill()


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_the_server_answers_parallel_requests(with_back_end, tmp_path, layout):
    # Each must go on counting from its own prompt, which is long enough to fill several tiles.
    firsts = (100, 300, 500, 700)
    prompts = [", ".join(map(str, range(first, first + 70))) + "," for first in firsts]
    log = tmp_path / "log"
    arguments = ("--parallel", "4", "--ctx-size", "4096", layout, "--verbose")
    with (
        server(log, *arguments, env=with_back_end | SHOW_NODES) as complete,
        ThreadPoolExecutor(4) as pool,
    ):
        answers = list(pool.map(complete, prompts))
    assert len({answer["id_slot"] for answer in answers}) > 1
    for first, answer in zip(firsts, answers, strict=True):
        assert answer["content"].startswith(f" {first + 70}, {first + 71},")
    assert OUR_SPLIT.search(log.read_text(errors="replace"))
