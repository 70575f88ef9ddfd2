import re

import pytest
import torch

import sinkwell as sw
from models import small_model

GENERATE = "generate --model llama --dtype f32 --window 16 --max-new-tokens 4"
CHAT = "chat --model llama --dtype f32 --window 16 --max-new-tokens 4 --temperature 0"
# 700 tokens.
TEXT = "a" + " b c" * 349 + " d"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "[bold]saved"


@pytest.mark.parametrize(
    ("prompt", "flags", "reused"),
    [
        (TEXT, "", 699),
        (TEXT, "--lookup", 699),
        (TEXT + " e f", "", 699),
        (TEXT[:-800] + " e f", "", 300),
        (TEXT[:-20], "", 689),
        ("a b e" + TEXT[5:], "", 0),
        ("e", "", 0),
    ],
    ids=["same", "drafts", "longer", "another end", "shorter", "an early edit", "one token"],
)
def test_generate_reads_only_what_is_new_and_writes_the_same(sinkwell, file, prompt, flags, reused):
    command = f"{GENERATE} --prompt-cache {file}"
    assert "read 700 tokens after 0 from" in sinkwell(command, TEXT)[2]
    status, out, err = sinkwell(f"{command} {flags}", prompt)
    assert (status, out) == (0, sinkwell(GENERATE, prompt)[1])
    assert f"after {reused} from the prompt cache" in err
    assert "read 1 tokens after" in sinkwell(command, prompt)[2]


def test_chat_goes_on_where_it_left_off_under_the_saved_system_prompt(piped, file):
    file.touch()
    _, expected, whole = piped(f"{CHAT} --system Hi", "a", TEXT, "b")
    first = piped(f"{CHAT} --system Hi --prompt-cache {file}", "a", TEXT, "c", "/undo")[1]
    _, second, err = piped(f"{CHAT} --prompt-cache {file}", "b")
    assert [*first.splitlines()[:2], *second.splitlines()] == expected.splitlines()
    assert re.findall(r"\S+ tokens so far", err) == re.findall(r"\S+ tokens so far", whole)[1:]

    piped(f"{CHAT} --prompt-cache {file}", "/reset")
    assert piped(f"{CHAT} --prompt-cache {file}", "a")[1] == first.splitlines(keepends=True)[0]


@pytest.fixture(scope="module")
def _tuned(workspace, tokenizer):
    model = small_model(vocab_size=len(tokenizer))
    with torch.no_grad():
        model.model.layers[0].self_attn.k_proj.weight.mul_(2)
    model.save_pretrained(workspace / "tuned")
    tokenizer.save_pretrained(workspace / "tuned")


def flipped(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


@pytest.mark.usefixtures("_tuned")
@pytest.mark.parametrize(
    ("change", "command", "words"),
    [
        (flipped, CHAT, "checksum"),
        (lambda data: data[:-9], CHAT, "cut short"),
        (lambda _: b"Dear diary, today I mistyped a file name.", CHAT, "safetensors"),
        (lambda _: sw.Cache([sw.Layer(1, 1)]).new_sequence().to_bytes(), CHAT, "not written by"),
        (bytes, f"{GENERATE} hi", "not written by sinkwell generate"),
        (bytes, f"{CHAT} --model tuned", "another model"),
        (bytes, f"{CHAT} --window 17", "window"),
        (bytes, f"{CHAT} --storage int8", "storage"),
        (bytes, f"{CHAT} --system Bye", "another system prompt"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_alone(piped, file, change, command, words):
    piped(f"{CHAT} --prompt-cache {file}", "a")
    file.write_bytes(data := change(file.read_bytes()))
    status, out, err = piped(f"{command} --prompt-cache {file}", "b")
    assert (status, out, err.count("\n"), file.read_bytes()) == (1, "", 1, data)
    assert words in err


@pytest.mark.parametrize(("name", "words"), [("missing/a", "no folder"), ("llama", "a folder")])
def test_a_place_that_cannot_be_written_is_refused_at_once(sinkwell, name, words):
    status, _, err = sinkwell(f"generate hi --model ./missing --prompt-cache {name}")
    assert (status, words in err) == (1, True)


def test_a_full_disk_is_named(piped, file, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("sinkwell.transformers.SinkwellCache.save", full)
    status, _, err = piped(f"{CHAT} --prompt-cache {file}", "a")
    assert (status, f"cannot write {file}: No space" in err) == (1, True)
