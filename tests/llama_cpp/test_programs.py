"""llama.cpp's own programs with the back end, from two places.

`make test-ggml` builds them from source, and `make test-llama-cpp` installs conda-forge's.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

LLAMA_CPP = Path(sys.prefix) / "llama.cpp"
PACKAGES = LLAMA_CPP / "packages"
PROGRAMS = {"from_source": LLAMA_CPP / "build/bin", "packaged": PACKAGES / "conda-forge/bin"}
MODEL = ["--model", LLAMA_CPP / "model.gguf", "--flash-attn", "on"]
TEXT = LLAMA_CPP / "source/docs/build.md"
# With these, the scheduler logs which back end computes each node.
SHOW_NODES = {"GGML_SCHED_DEBUG": "1"}
OUR_SPLIT = re.compile(r"SPLIT #\d+: sinkwell")


@pytest.fixture(params=PROGRAMS)
def programs(request):
    return PROGRAMS[request.param]


@pytest.fixture
def with_back_end(back_end):
    """These builds have the CPU's back end built in, so most programs ignore GGML_BACKEND_PATH."""
    return os.environ | {"LD_PRELOAD": back_end}


def output_of(program, *arguments, env):
    run = subprocess.run(
        [program, *arguments],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert run.returncode == 0, run.stdout[-3000:]
    return run.stdout


def test_backend_ops_pass_from_source(back_end):
    environment = os.environ | {"GGML_BACKEND_PATH": back_end}
    program = PROGRAMS["from_source"] / "test-backend-ops"
    said = output_of(program, "test", "-b", "sinkwell", "-o", "FLASH_ATTN_EXT", env=environment)
    passed, run = map(int, re.search(r"(\d+)/(\d+) tests passed", said).groups())
    print(f"\n{run} cases run, {said.count('not supported')} declined")
    assert passed == run > 1000


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_perplexity_agrees_with_stock(programs, with_back_end, cache_type):
    arguments = [*MODEL, "--file", TEXT, "--ctx-size", "2048", "--chunks", "2", "--verbose"]
    arguments += ["--cache-type-k", cache_type, "--cache-type-v", cache_type]
    said = [
        output_of(programs / "llama-perplexity", *arguments, env=env | SHOW_NODES)
        for env in (os.environ, with_back_end)
    ]
    stock, ours = (float(re.search(r"Final estimate: PPL = ([\d.]+)", each)[1]) for each in said)
    print(f"\nperplexity with {cache_type}: {stock} stock, {ours} with the back end")
    assert [bool(OUR_SPLIT.search(each)) for each in said] == [False, True]
    assert ours == pytest.approx(stock, rel=0.005)


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_the_server_answers_parallel_requests(programs, server, with_back_end, layout):
    # Each must go on counting from its own prompt, which is long enough to fill several tiles.
    firsts = (100, 300, 500, 700)
    prompts = [", ".join(map(str, range(first, first + 70))) + "," for first in firsts]
    arguments = (*MODEL, "--parallel", "4", "--ctx-size", "4096", layout, "--verbose")
    with (
        server(programs / "llama-server", *arguments, env=with_back_end | SHOW_NODES) as (ask, log),
        ThreadPoolExecutor(4) as pool,
    ):
        options = {"n_predict": 12, "temperature": 0}
        answers = list(
            pool.map(lambda each: ask("completion", {"prompt": each, **options}), prompts)
        )
    assert len({answer["id_slot"] for answer in answers}) > 1
    for first, answer in zip(firsts, answers, strict=True):
        assert answer["content"].startswith(f" {first + 70}, {first + 71},")
    assert OUR_SPLIT.search(log.read_text(errors="replace"))


def chat(server, program, *arguments, env):
    """The answer to a question about a long text, its log-probabilities, and the server's log."""
    filler = " ".join(f"Room {number} is empty." for number in range(100))
    question = f"{filler}\nWhat is the capital of France?"
    request = {"messages": [{"role": "user", "content": question}], "max_tokens": 8}
    request |= {"temperature": 0, "logprobs": True, "top_logprobs": 1}
    command = [program, "--model", LLAMA_CPP / "model.gguf", "--ctx-size", "2048", *arguments]
    with server(*command, "--verbose", env=env | SHOW_NODES) as (ask, log):
        (choice,) = ask("v1/chat/completions", request)["choices"]
    logprobs = [each["logprob"] for each in choice["logprobs"]["content"]]
    return choice["message"]["content"], logprobs, log.read_text(errors="replace")


def test_the_server_gives_the_answer_of_stock(programs, server, with_back_end):
    (text, logprobs, log), (our_text, our_logprobs, our_log) = (
        chat(server, programs / "llama-server", "--flash-attn", "on", env=env)
        for env in (os.environ, with_back_end)
    )
    gap = max(abs(ours - stock) for ours, stock in zip(our_logprobs, logprobs, strict=True))
    print(f"\n{our_text!r}: log-probabilities differ by up to {gap:.3f}")
    assert [bool(OUR_SPLIT.search(each)) for each in (log, our_log)] == [False, True]
    assert our_text == text
    # Stock repeats itself exactly, so no gap at all would mean that it had computed both.
    assert 0 < gap < 0.15


def test_a_packaged_server_that_is_too_old_says_so_once_and_runs_as_stock(server, with_back_end):
    (*stock, _), (*ours, log) = (
        chat(server, PACKAGES / "too-old/bin/llama-server", "--flash-attn", env=env)
        for env in (os.environ, with_back_end)
    )
    (said,) = re.findall("sinkwell: the back end is not in use.*", log)
    assert "It needs a ggml of August 2025 or later" in said
    assert not OUR_SPLIT.search(log)
    assert ours == stock
