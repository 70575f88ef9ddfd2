"""--device on the commands that run a model, against stock transformers on the CPU."""

import io
import sys

import pytest
import torch
from gpu_models import assert_close, save_with_words, tiny_model

from sinkwell.cli import main

pytest.importorskip("rich")
pytest.importorskip("chardet")

PROMPT = "11 12 13 14 11 12 13"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_with_words(tiny_model(), tmp_path_factory.mktemp("model"))


@pytest.fixture
def sinkwell(gpu, folder, capsys, monkeypatch):
    """Gives the status, stdout, stderr, and the devices and types in which the model has run."""
    places, forward = set(), torch.nn.Embedding.forward

    def embed(module, ids):
        places.add((str(module.weight.device), module.weight.dtype))
        return forward(module, ids)

    def run(*words):
        capsys.readouterr()
        with monkeypatch.context() as patches:
            patches.setattr(torch.nn.Embedding, "forward", embed)
            try:
                status = main([*map(str, words), "--model", str(folder), "--threads=1"])
            except SystemExit as stop:
                status = stop.code
        return status, *capsys.readouterr(), places

    return run


def ids_of(text):
    return torch.tensor([list(map(int, text.split()))])


def assert_likeliest(prompt, written, count):
    new = ids_of(written)[0]
    logits = tiny_model()(ids_of(f"{prompt} {written}")).logits[0, -count - 1 : -1]
    assert len(new) == count
    assert_close(logits[range(count), new], logits.amax(1))


@pytest.mark.parametrize("drafts", [[], ["--lookup"], ["--draft"]])
def test_generate(sinkwell, kind, folder, drafts):
    flags = [f"--device={kind}", "--dtype=f32", "--storage=f16", "--max-new-tokens=3", *drafts]
    status, out, err, places = sinkwell(
        "generate", PROMPT, *flags, *[folder][: "--draft" in drafts]
    )
    assert (status, places) == (0, {(f"{kind}:0", torch.float32)}), err
    assert_likeliest(PROMPT, out, 3)


def test_a_prompt_cache_from_the_cpu_serves_a_gpu(sinkwell, kind, tmp_path):
    flags = ["--dtype=f32", "--storage=f16", "--max-new-tokens=2", "--prompt-cache", tmp_path / "c"]
    assert sinkwell("generate", PROMPT, *flags)[0] == 0
    _, out, err, _ = sinkwell("generate", f"{PROMPT} 20", *flags, f"--device={kind}:0")
    assert "read 2 tokens after 6 from the prompt cache" in err
    assert_likeliest(f"{PROMPT} 20", out, 2)


def test_chat(sinkwell, kind, monkeypatch):
    lines = io.BufferedReader(io.BytesIO(b"11 12\n/undo\n13 14\n"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(lines))
    flags = ["--dtype=f32", "--storage=f16", "--max-new-tokens=2", "--temperature=0"]
    status, out, err, places = sinkwell("chat", f"--device={kind}", *flags)
    assert (status, places) == (0, {(f"{kind}:0", torch.float32)}), err
    assert_likeliest("1 13 14 3 2", out.splitlines()[-1], 2)


def test_perplexity_on_a_named_gpu_is_in_bf16_unless_told(sinkwell, kind, tmp_path):
    (tmp_path / "text").write_text(PROMPT)
    last = f"{kind}:{torch.get_device_module(kind).device_count() - 1}"
    status, out, err, places = sinkwell("perplexity", tmp_path / "text", "--device", last)
    assert (status, places) == (0, {(last, torch.bfloat16)}), err
    expected = tiny_model()(ids_of(PROMPT), labels=ids_of(PROMPT)).loss.exp().item()
    assert float(out.splitlines()[-1].split()[-3]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("device", "status", "words"),
    [
        ("gpu", 2, "'gpu' is not cpu, cuda, cuda:N, xpu or xpu:N"),
        ("{0}:99", 1, "--device is {0}:99, but PyTorch finds only {0}:0"),
        ("{0},cpu", 1, "--device has 2 values"),
    ],
)
def test_a_wrong_device_is_refused_in_one_line(sinkwell, kind, device, status, words):
    found, out, err, places = sinkwell("generate", PROMPT, "--device", device.format(kind))
    assert (found, out, places, err.count("\n")) == (status, "", set(), 1)
    assert words.format(kind) in err
