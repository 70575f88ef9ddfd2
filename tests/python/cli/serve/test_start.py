"""What keeps a server from starting."""

import socket
from pathlib import Path

import pytest


def one_line(result):
    status, out, err = result
    assert (status, out, err.count("\n")) == (1, "", 1), err
    return err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model ./missing", "not a folder with a config.json"),
        ("--model llama --max-bytes 1KiB", "too few for any request"),
        ("--model llama --window 300", "more than the model's context of 256"),
        ("--model gpt2 --window 8", "--no-streaming"),
    ],
)
def test_a_mistake_gets_one_clear_line(sinkwell, flags, words):
    assert words in one_line(sinkwell(f"serve --port 0 {flags}"))


def test_a_port_in_use_is_refused_before_the_model_is_looked_for(sinkwell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        err = one_line(sinkwell(f"serve --model ./missing --port {port}"))
    assert f"port {port} of 127.0.0.1: Address already in use. Give" in err


def test_a_model_without_a_chat_template_is_refused(sinkwell, workspace, tmp_path):
    for file in Path(workspace, "llama").iterdir():
        if file.name != "chat_template.jinja":
            (tmp_path / file.name).symlink_to(file)
    assert "needs a model with a chat template" in one_line(
        sinkwell(f"serve --port 0 --model {tmp_path}")
    )


def test_a_release_whose_server_is_built_otherwise_is_refused_by_name(sinkwell, monkeypatch):
    monkeypatch.setattr("transformers.__version__", "5.24.1")
    assert "needs transformers>=5.25,<6, but this is transformers 5.24.1" in one_line(
        sinkwell("serve --port 0 --model ./missing")
    )
