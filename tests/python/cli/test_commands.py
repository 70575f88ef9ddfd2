import re
from pydoc_data.topics import topics

import pytest
import torch

from driver import python
from models import LONG_ROPE, small_model
from sinkwell.cli.shared.terminal import printable

TEXT = topics["types"][:5000]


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
        ("generate hi --model bloom", "attends with code of its own"),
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


def test_help_imports_the_arguments_of_its_own_command_and_no_commands_code():
    code = """
        import contextlib, io, sys
        from sinkwell.cli import main
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            main(["plan", "--help"])
        print(*sys.modules)
    """
    imported = set(python(code).split())
    assert "sinkwell.cli.plan" in imported
    assert imported.isdisjoint(["sinkwell.cli.plan.run", "sinkwell.bench", "torch", "rich"])
