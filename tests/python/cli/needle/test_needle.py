import re

import pytest
import torch

from sinkwell.cli.needle.haystack import haystack
from sinkwell.cli.shared.tokens import Tokeniser


def test_each_part_of_a_text_hides_one_fact_and_its_answer_is_its_code(tokenizer):
    filler = torch.tensor(tokenizer(" hay").input_ids)
    made = haystack(Tokeniser(tokenizer), filler, 1000, 4, "seed")
    stretches = re.split(r"\nThe \w+ \w+ number is (\d{5})\.\n", tokenizer.decode(made.ids))
    assert stretches[1::2] == [tokenizer.decode(fact.answer).strip() for fact in made.facts]
    ends = torch.tensor([each.count("hay") for each in stretches[::2]]).cumsum(0)
    assert (4 * ends[:-1] // ends[-1]).tolist() == [0, 1, 2, 3]
    assert len(made.ids) + max(len(fact.sentence) for fact in made.facts) == 1000


def test_the_real_model_finds_with_recall_what_has_left_its_window(sinkwell):
    flags = "--lengths 400 --depths 2 --texts 1 --window 60 --recall 192 --dtype f32"
    status, out, _ = sinkwell(f"needle text {flags}")
    found = dict(re.findall(r"400 +(\S.*?) +(\d) of 2", out))
    assert status == 0
    assert found == {
        "4 sink tokens + window 60 + recall 192": "2",
        "4 sink tokens + window 60": "0",
        "no imposed window": "2",
    }


def test_the_models_own_attention_is_left_out_beyond_its_context(sinkwell, workspace):
    flags = "--lengths 300,256 --texts 1 --depths 1 --window 60 --plot needle.svg"
    status, out, _ = sinkwell(f"needle --model llama {flags}")
    assert (status, re.findall(r"(\d+) +no imposed", out)) == (0, ["256"])
    assert "4 sink tokens + window 60" in (workspace / "needle.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model llama --lengths 256 --depths 20", "20 facts do not fit in 256 tokens"),
        ("--model llama --recall 64 --window none", "--recall needs a window"),
        ("--model llama --recall 64 --max-bytes 100kB", "narrower window without recall"),
        ("--model llama --page-folder missing", "no file can be made in the page_folder"),
        ("--model gpt2 --lengths 1k", "Lower --lengths"),
        ("--model gpt2 --recall 64", "cannot stream"),
    ],
)
def test_what_cannot_run_is_refused_before_any_text_is_read(sinkwell, flags, words):
    status, out, err = sinkwell(f"needle text {flags}")
    assert (status, out) == (1, "")
    assert words in err
