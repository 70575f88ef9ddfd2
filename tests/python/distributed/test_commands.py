"""The command line on several ranks, against the same command in one process."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pydoc_data.topics import topics

import pytest

from ranks import PATIENCE, on_ranks, rank
from sinkwell.cli import main

# Some 150 tokens, which end as they began so that lookups find something.
PROMPT = " ".join(topics["objects"].split()[:90] + topics["objects"].split()[:20])
REAL = ["generate", PROMPT, "--dtype=f32", "--window=60", "--max-new-tokens=12", "--ignore-eos"]


def sinkwell(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, words)))
    return status, out.getvalue(), err.getvalue()


@pytest.fixture(scope="module")
def real_text():
    return sinkwell(*REAL)[1]


def check_real_text(expected, flags, layers):
    status, out, err = sinkwell(*REAL, *flags.split())
    assert (status, out) == (0, "" if rank() else expected)
    assert rank() or f"layers per rank {layers}" in err


@on_ranks(2)
def test_two_unequal_shards_of_the_real_model_write_the_text_of_one_process(real_text):
    check_real_text(real_text, "--split 1,2 --max-forward 512,37 --lookup", "10 + 20")


@on_ranks(3)
def test_three_unequal_shards_of_the_real_model_write_the_text_of_one_process(real_text):
    # 2 MiB are 4 pages for each of 5 layers: the last rank must cut the chunks to fit.
    flags = "--split 3,2,1 --max-forward 100,512,512 --max-bytes 1GiB,20MiB,2MiB"
    check_real_text(real_text, flags, "15 + 10 + 5")


def test_torchrun_runs_generate_with_a_draft_model(folder):
    command = ["generate", PROMPT, "--model", folder / "worded", "--dtype=f32", "--window=20"]
    command.append("--max-new-tokens=12")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    result = subprocess.run(
        [*torchrun, "-m", "sinkwell", *command, "--draft", folder / "worded"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.returncode, result.stdout) == (0, sinkwell(*command)[1]), result.stderr
    assert "(100%)" in result.stderr


@pytest.fixture
def scoring(folder, tmp_path):
    """A command, and the tokens and the perplexity that it prints in one process."""
    (tmp_path / "text").write_text(topics["types"][:5000], encoding="utf-8")
    command = ["perplexity", tmp_path / "text", "--model", folder / "worded", "--window=50"]
    return command, sinkwell(*command)[1].replace(",", "").split()[-4:-2]


@on_ranks(2)
def test_perplexity_is_that_of_one_process(scoring):
    command, (tokens, perplexity) = scoring
    status, out, _ = sinkwell(*command)
    assert status == 0
    if rank() == 0:
        found = out.replace(",", "").split()[-4:-2]
        assert (found[0], float(found[1])) == (tokens, pytest.approx(float(perplexity), rel=1e-4))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--window=8", "--window=9"], "differ in --window: rank 0 has 8, and rank 1 has 9"),
        (["--max-bytes=1GiB", "--max-bytes=100KiB"], "rank 1: the cache has no room"),
        (["--max-forward=1,2,3"] * 2, "one for each of the 2 ranks"),
        (["--split=1,2,3"] * 2, "3 weights for 2 ranks"),
    ],
)
@on_ranks(2)
def test_a_mistake_gets_one_clear_line_on_every_rank(folder, flags, words):
    status, out, err = sinkwell("generate", "hi", "--model", folder / "worded", flags[rank()])
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert words in err
