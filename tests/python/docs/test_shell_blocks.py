"""The commands in `sh` and `console` blocks."""

import io
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pydoc_data.topics import topics

import pytest

from docs.pages import blocks
from sinkwell.cli import main
from sinkwell.cli.commands import make_parser

# These take minutes, or never end. Each has tests of its own.
SLOW = ("bench", "export", "serve")
OPERATOR = re.compile(r"[();<>|&]+")


def commands(text):
    """The arguments of each call of sinkwell, and whether it is one process."""
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = ["\n", *lexer]
        for i, word in enumerate(words[1:]):
            begins = re.fullmatch(r"\n|-m|[(;|&]+|\w+=.*", words[i])
            if re.fullmatch(r"(\S*bin/)?sinkwell", word) and begins:
                arguments = takewhile(lambda each: not OPERATOR.fullmatch(each), words[i + 2 :])
                yield tuple(arguments), "torchrun" not in words


FOUND = [
    (arguments, block.runs and alone and arguments[0] not in SLOW)
    for block in blocks("sh")
    for arguments, alone in commands(block.text)
]


def test_commands_are_found_wherever_they_stand():
    script = """
        pip install sinkwell  # sinkwell no
        echo a | sinkwell chat --system "b c" > out
        A=$(sinkwell ggml d) e
        B=1 torchrun \\\n -m sinkwell info
    """
    assert list(commands(script)) == [
        (("chat", "--system", "b c"), True),
        (("ggml", "d"), True),
        (("info",), False),
    ]


def test_every_block_is_valid_shell():
    for block in blocks("sh"):
        assert subprocess.run(["bash", "-n"], input=block.text, text=True).returncode == 0, block


@pytest.mark.parametrize("arguments", sorted({each for each, _ in FOUND}), ids=" ".join)
def test_the_command_parses(arguments):
    assert make_parser().parse_args(arguments).command == arguments[0]


@pytest.mark.parametrize("arguments", sorted({each for each, runs in FOUND if runs}), ids=" ".join)
def test_the_command_runs(arguments, stand_in, empty_folder, monkeypatch, capsys):
    (empty_folder / "docs").mkdir()
    for word in arguments:
        if word.endswith(".txt"):
            (empty_folder / word).write_text(topics["types"][:1000])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"Hello\n"))))

    given = vars(make_parser().parse_args(arguments))
    smaller = {"model": stand_in, "draft": stand_in, "max_new_tokens": 3}
    flags = [f"--{key.replace('_', '-')}={to}" for key, to in smaller.items() if given.get(key)]
    # `plan` reads only a config, so it keeps the page's model.
    assert main([*arguments, *([] if given["command"] == "plan" else flags)]) == 0
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("block", blocks("console"), ids=str)
def test_the_command_prints_what_the_page_shows(block, capsys):
    line, _, shown = block.text.partition("\n")
    ((arguments, _),) = commands(line.removeprefix("$ "))
    make_parser().parse_args(arguments)
    if block.runs:
        assert main(arguments) == 0
        assert capsys.readouterr().out.split() == shown.split()
