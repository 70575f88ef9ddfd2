import functools
import io
import sys
from pydoc_data.topics import topics

import pytest
import torch

from models import REAL_MODEL, small_model, tokenizer_of
from sinkwell.cli import main
from transformers import AutoTokenizer

TEXT = topics["types"][:5000]


@pytest.fixture(scope="session")
def tokenizer():
    return tokenizer_of()


@pytest.fixture(scope="session")
def workspace(tmp_path_factory, tokenizer):
    """A folder with small models and some files."""
    folder = tmp_path_factory.mktemp("cli")
    for name in ("llama", "gpt2", "bloom"):
        model = small_model(name, vocab_size=len(tokenizer))
        model.generation_config.update(do_sample=True, temperature=5.0)
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    # A draft model with a narrow window of its own, whose vocabulary is padded.
    draft = small_model("mistral", vocab_size=len(tokenizer) + 64, sliding_window=9)
    foreign = AutoTokenizer.from_pretrained(REAL_MODEL, extra_special_tokens=["<foreign>"])
    for name, its_tokenizer in (("mistral", tokenizer), ("foreign", foreign)):
        draft.save_pretrained(folder / name)
        its_tokenizer.save_pretrained(folder / name)
    (folder / "$\\frac$ [bold].txt").write_text(TEXT, encoding="utf-16")
    (folder / "text").write_text(TEXT, encoding="utf-8")
    (folder / "empty").touch()
    return folder


@pytest.fixture(scope="session")
def load_tokenizer():
    """Loading one takes longer than all else that a command does with a small model."""
    return functools.cache(AutoTokenizer.from_pretrained)


@pytest.fixture
def sinkwell(workspace, load_tokenizer, monkeypatch, capsys):
    """Runs a command in the workspace, and returns its status, stdout and stderr."""
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", load_tokenizer)

    def run(line, *more):
        capsys.readouterr()
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def forwards(monkeypatch):
    """The ids of each forward."""
    seen, forward = [], torch.nn.Embedding.forward
    monkeypatch.setattr(
        torch.nn.Embedding,
        "forward",
        lambda *args: seen.append(args[1][0].tolist()) or forward(*args),
    )
    return seen


@pytest.fixture
def piped(sinkwell, monkeypatch):
    """Runs a command with these lines, or these bytes, as its standard input."""

    def run(line, *lines, data=None):
        data = "".join(f"{each}\n" for each in lines).encode() if data is None else data
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        return sinkwell(line)

    return run
