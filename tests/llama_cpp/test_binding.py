"""llama-cpp-python with the back end. `make test-llama-cpp` installs PyPI's and conda-forge's."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sinkwell

LLAMA_CPP = Path(sys.prefix) / "llama.cpp"
MODEL = LLAMA_CPP / "model.gguf"
OUR_SPLIT = re.compile(r"SPLIT #\d+: sinkwell")
PROMPT = ", ".join(map(str, range(100, 200))) + ","
INSTALL = "import sinkwell.llama_cpp; sinkwell.llama_cpp.install()\n"
COMPLETE = f"""
import json, llama_cpp
model = llama_cpp.Llama({str(MODEL)!r}, n_ctx=1024, flash_attn=True, logits_all=True)
(choice,) = model({PROMPT!r}, max_tokens=10, temperature=0, logprobs=1)["choices"]
print(json.dumps([choice["text"], [float(each) for each in choice["logprobs"]["token_logprobs"]]]))
"""


@pytest.fixture(scope="module", params=["pypi", "conda-forge-python"], ids="packaged-{}".format)
def python(request):
    return LLAMA_CPP / "packages" / request.param / "bin/python"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """With sinkwell and none of the packages beside it, and a log of who computes each node."""
    folder = tmp_path_factory.mktemp("path")
    (folder / "sinkwell").symlink_to(Path(sinkwell.__file__).parent)
    return os.environ | {"PYTHONPATH": str(folder), "GGML_SCHED_DEBUG": "1"}


def complete(python, prelude, environment):
    """The text, its log-probabilities, and the log."""
    command = [python, "-c", prelude + COMPLETE]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stderr[-3000:]
    return *json.loads(run.stdout), run.stderr


@pytest.fixture(scope="module")
def stock(python, environment):
    text, logprobs, log = complete(python, "import sinkwell.llama_cpp\n", environment)
    assert text.startswith(" 200, 201,")
    assert not OUR_SPLIT.search(log)
    return text, logprobs


@pytest.mark.parametrize(("installs", "preloaded"), [(1, False), (0, True), (2, True)])
def test_llama_gives_the_answer_of_stock(python, environment, back_end, stock, installs, preloaded):
    variables = environment | ({"LD_PRELOAD": back_end} if preloaded else {})
    text, logprobs, log = complete(python, INSTALL * installs, variables)
    gap = np.abs(np.subtract(logprobs, stock[1])).max()
    print(f"\nlog-probabilities differ by up to {gap:.3f}")
    assert OUR_SPLIT.search(log)
    assert text == stock[0]
    # Stock repeats itself exactly, so no gap at all would mean that it had computed both.
    assert 0 < gap < 0.15


def test_a_refusal_is_raised_and_leaves_llama_as_stock(python, environment, stock):
    prelude = (
        f"import sys\ntry: {INSTALL}except sinkwell.Error as e: print('Raised', e, file=sys.stderr)"
    )
    *answer, log = complete(python, prelude, environment | {"SINKWELL_ISA": "z80"})
    assert re.search('Raised The back end is not in use: .*SINKWELL_ISA is "z80"', log)
    assert tuple(answer) == stock


def test_its_server_takes_the_back_end_by_preloading(python, environment, back_end, server):
    command = [python, "-m", "llama_cpp.server", "--model", MODEL, "--flash_attn", "true"]
    variables = environment | {"LD_PRELOAD": back_end}
    with server(*command, env=variables, ready="v1/models") as (ask, log):
        answer = ask("v1/completions", {"prompt": PROMPT, "max_tokens": 10, "temperature": 0})
    assert answer["choices"][0]["text"].startswith(" 200, 201,")
    assert OUR_SPLIT.search(log.read_text(errors="replace"))
