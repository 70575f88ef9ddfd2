import re
from pydoc_data.topics import topics
from typing import get_args

import pytest
import torch

from driver import python
from models import LONG_ROPE, small_model
from sinkwell._layer import StorageName
from sinkwell.cli.terminal import printable
from transformers import AutoModelForCausalLM

TEXT = topics["types"][:5000]


def test_the_default_model_answers_a_question(sinkwell):
    status, out, err = sinkwell("generate --chat --max-new-tokens 12", "What is France's capital?")
    assert (status, "Paris" in out) == (0, True)
    assert "4 sink tokens + window 1,020" in err


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_generate_is_greedy_even_if_the_model_asks_for_sampling(sinkwell, tokenizer, name):
    ids = tokenizer("Once upon a time", return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(name)
    expected = tokenizer.decode(model.generate(ids, max_new_tokens=20, do_sample=False)[0, 4:])
    command = f"generate --model {name} --dtype f32 --max-new-tokens 20"
    assert sinkwell(command, "Once upon a time")[1] == printable(expected) + "\n"


@pytest.mark.parametrize("drafts", ["", "--lookup", "--draft mistral"])
def test_sampling_follows_its_seed(sinkwell, drafts):
    command = "generate --model llama --file text --window 50 --max-new-tokens 9 --temperature 1"
    texts = [sinkwell(f"{command} {drafts} --seed {seed}")[1] for seed in "112"]
    assert texts[0] == texts[1] != texts[2]


def test_drafts_leave_the_text_as_it_is_and_are_counted(sinkwell):
    command = "generate --model llama --dtype f32 --file text --window 50 --max-new-tokens 12"
    _, plain, report = sinkwell(command)
    assert "drafts" not in report
    for drafts, words in [
        ("--lookup --draft-tokens 100", "accepted"),
        # A page of sink tokens and three more, each of 2 layers x 64 x 2 heads x 32 x 4 bytes.
        ("--draft mistral", "draft cache 0.1 MiB"),
        ("--draft llama --draft-tokens 1", "accepted 6 of 6 drafts (100%), 2.00 tokens per"),
    ]:
        status, out, report = sinkwell(f"{command} {drafts}")
        assert (status, out) == (0, plain)
        assert words in report


@pytest.mark.parametrize("storage", [*get_args(StorageName), "f32,f16"])
def test_every_storage_type_writes_the_same_text_with_drafts(sinkwell, storage):
    command = f"generate --model llama --dtype f32 --window 8 --storage {storage} hi"
    status, plain, _ = sinkwell(command, "--max-new-tokens=16")
    assert status == 0
    assert sinkwell(command, "--max-new-tokens=16", "--draft=mistral")[:2] == (0, plain)


def test_drafts_work_up_to_the_last_learned_position(sinkwell):
    command = "generate --model gpt2 --dtype f32 --ignore-eos --max-new-tokens"
    prompt = "a" + " a" * 239
    plain = sinkwell(f"{command} 17", prompt)[1]
    assert sinkwell(f"{command} 17 --draft gpt2", prompt)[:2] == (0, plain)
    status, out, _ = sinkwell(f"{command} 10 --lookup", prompt)
    assert (status, out) == (0, plain[: len(out) - 1] + "\n")


def test_perplexity_equals_stock_across_chunks(sinkwell, tokenizer):
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained("llama")(ids, labels=ids).loss.exp()
    status, out, err = sinkwell("perplexity text --model llama --dtype f32 --window none")
    count, found = re.findall(r"[\d,.]+", out.replace(",", ""))[:2]
    assert (status, int(count)) == (0, ids.shape[1])
    assert float(found) == pytest.approx(float(expected), rel=1e-4)
    assert "100%" in err


def test_the_plot_shows_three_policies_and_the_files_name_as_it_is(sinkwell, workspace):
    name = "$\\frac$ [bold].txt"
    status, out, _ = sinkwell("perplexity --model llama --window 60 --plot plot.svg", name)
    drawing = (workspace / "plot.svg").read_text()
    assert status == 0
    assert name in drawing
    for label in ("4 sink tokens + window 60", "0 sink tokens + window 64", "no imposed window"):
        assert label in out
        assert label in drawing


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("generate hi --window 0", "--window: '0' is not a whole number from 1"),
        ("generate hi --storage int3", "--storage"),
        ("generate hi --dtype f32,f16", "--dtype"),
        ("generate hi --max-new 5", "unrecognized arguments: --max-new"),
        ("generate hi --temperature nan", "--temperature"),
        ("generate", "PROMPT"),
        ("generate hi --model no/such/model", "cannot load the model no/such/model"),
        ("generate hi --model ./missing", "not a folder with a config.json"),
        ("generate hi --model gptj", "'gptj' are not known"),
        ("generate hi --model gpt2 --window 8", "--no-streaming"),
        ("generate hi --model gpt2 --max-new-tokens 300", "learned only 256"),
        ("generate hi --window none --sink-tokens 4", "needs a window"),
        ("generate \x04 --model llama", "no tokens in the prompt"),
        ("generate hi --seed 1", "--seed needs a --temperature"),
        ("generate hi --seed 1 --temperature 0", "--seed needs a --temperature"),
        ("generate hi --lookup --draft llama", "not allowed with"),
        ("generate hi --draft-tokens 4", "needs --draft or --lookup"),
        ("generate hi --model llama --draft ./missing", "cannot load the model ./missing"),
        ("generate hi --model llama --draft foreign", "another tokenizer"),
        ("generate hi --model llama --draft gpt2", "the draft model cannot stream"),
        (
            "generate hi --model llama --draft gpt2 --no-streaming --max-new-tokens 300",
            "the draft model has learned only 256",
        ),
        ("generate hi --model gpt2 --lookup --max-new-tokens 250", "or --draft-tokens"),
        ("generate hi --split 1,2", "needs several ranks"),
        ("generate hi --max-forward 8,16", "start several ranks"),
        ("generate hi --model llama --max-bytes 64KiB", "no room for a text of 256 tokens"),
        ("perplexity text --model llama --max-bytes 64KiB", "no room"),
        ("perplexity empty", "empty is empty"),
        ("perplexity missing\x1b[2J", "cannot read missing\\x1b[2J"),
        ("perplexity llama", "Is a directory"),
        ("perplexity text --plot missing/plot.png", "no folder missing"),
        ("perplexity text --plot text", "must end in"),
        ("perplexity text --model gpt2", "--max-tokens"),
    ],
)
def test_a_mistake_gets_one_clear_line(sinkwell, line, words):
    status, out, err = sinkwell(line)
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert words in err


@pytest.mark.parametrize(
    ("line", "is_warned"),
    [
        ("perplexity text --max-tokens 9 --window 300", True),
        ("perplexity text --max-tokens 9 --window 252", False),
        ("perplexity text --max-tokens 9", False),
        ("perplexity text --max-tokens 260 --window none", True),
        ("generate hi --max-new-tokens 1 --window 1k", True),
    ],
)
def test_seeing_further_than_the_models_context_gets_a_warning(sinkwell, line, is_warned):
    status, _, err = sinkwell(f"{line} --model llama")
    assert (status, "longer than the model's context of 256" in err) == (0, is_warned)


def test_a_model_that_ends_at_once_says_so_and_names_chat(sinkwell, tokenizer):
    model = AutoModelForCausalLM.from_pretrained("llama")
    first = model(tokenizer("hi", return_tensors="pt").input_ids).logits[0, -1].argmax()
    model.lm_head.weight.data[tokenizer.eos_token_id] = 2 * model.lm_head.weight.data[first]
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained("curt")
    tokenizer.save_pretrained("curt")
    status, out, err = sinkwell("generate hi --model curt --dtype f32 --max-new-tokens 1")
    assert (status, out) == (0, "\n")
    assert re.search("ended the text at once.* add --chat", err)
    assert "ended" not in sinkwell("generate hi --model curt --max-new-tokens 1 --ignore-eos")[2]


def test_an_interrupted_plot_leaves_the_earlier_one(sinkwell, tmp_path, monkeypatch):
    def interrupted(_, path):
        path.write_text("half")
        raise KeyboardInterrupt

    (image := tmp_path / "plot.svg").write_text("earlier")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", interrupted)
    assert sinkwell(f"perplexity text --model llama --max-tokens 9 --plot {image}")[0] == 130
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_python_dash_m_runs_the_command_line():
    code = (
        "import runpy, sys; sys.argv[1:] = ['info']; runpy.run_module('sinkwell', {}, '__main__')"
    )
    assert re.search(r"^kernel +\w+ \(this machine runs portable", python(code), re.MULTILINE)


def test_a_text_that_is_read_in_pieces_gets_the_frequencies_of_its_whole_length(
    sinkwell, tokenizer
):
    rope = LONG_ROPE["rope_parameters"] | {"original_max_position_embeddings": 600}
    model = small_model(
        vocab_size=len(tokenizer), max_position_embeddings=2400, rope_parameters=rope
    )
    model.save_pretrained("long")
    tokenizer.save_pretrained("long")
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    expected = model.generate(ids, max_new_tokens=8, do_sample=False)[0, -8:]
    out = sinkwell("generate --file text --model long --dtype f32 --max-new-tokens 8")[1]
    assert out == printable(tokenizer.decode(expected)) + "\n"
    with torch.no_grad():
        expected = model(ids, labels=ids).loss.exp()
    out = sinkwell("perplexity text --model long --dtype f32")[1]
    assert float(out.replace(",", "").split()[-3]) == pytest.approx(float(expected), rel=1e-4)
