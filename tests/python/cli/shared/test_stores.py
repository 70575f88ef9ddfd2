import signal
import warnings

import pytest
from valkey_server import Valkey, free_port

from cli.serve.servers import chat, client_of, in_own_process, in_this_process, said

SMALL = "--model llama --dtype f32 --max-new-tokens 5 --window 40"
SYSTEM = "Mary Shelley published Frankenstein in 1818. " * 4


@pytest.fixture(autouse=True)
def _own_warnings():
    with warnings.catch_warnings(action="always"):
        yield


def test_generate_reads_a_stored_prompt_only_once(sinkwell, tmp_path):
    line = f"generate {SMALL} --file text"
    _, expected, _ = sinkwell(line)
    first, second = (sinkwell(f"{line} --prefix-store {tmp_path}") for _ in range(2))
    assert first[:2] == second[:2] == (0, expected)
    assert "after 0 from the prefix store" in first[2]
    assert "read 1 tokens after 1," in second[2]


def test_a_chat_starts_from_the_system_prompt_of_another(piped, tmp_path):
    (tmp_path / "system").write_text(SYSTEM)
    line = f"chat {SMALL} --temperature 0 --system-file {tmp_path / 'system'}"
    _, expected, _ = piped(line, "Who?", "When?")
    assert "prefix store" not in piped(f"{line} --prefix-store {tmp_path}", "Hello", "Bye")[2]
    status, text, report = piped(f"{line} --prefix-store {tmp_path}", "Who?", "When?")
    assert (status, text, report.count("from the prefix store")) == (0, expected, 1)


def test_a_server_that_is_down_gets_one_line_without_its_password(sinkwell):
    url = f"redis://:hunter@127.0.0.1:{free_port()}"
    status, text, report = sinkwell(f"generate {SMALL} --file text --prefix-store {url}")
    assert (status, text) == (0, sinkwell(f"generate {SMALL} --file text")[1])
    assert (report.count("sinkwell: warning: RedisStore"), "hunter" in report) == (1, False)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--prefix-store text", "cannot be used"),
        ("--prefix-store https://:hunter@127.0.0.1", "the URL must be like"),
        ("--prefix-store-bytes 1GiB", "there is none"),
        ("--prefix-store a --prompt-cache b", "Give one"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_loaded(sinkwell, flags, words):
    status, _, report = sinkwell(f"generate hi --model nowhere {flags}")
    assert (status, words in report, "hunter" in report) == (1, True, False)


def test_a_second_server_reuses_what_the_first_has_read(workspace, tmp_path):
    name, messages = str(workspace / "llama"), said("Who?", SYSTEM)
    with Valkey(tmp_path) as valkey:
        flags = f"--window 40 --prefix-store {valkey.url}"
        with in_own_process(name, flags, tmp_path / "log") as first, client_of(first.url) as client:
            text, _, cached = chat(client, messages, temperature=0)
            first.process.send_signal(signal.SIGTERM)
            first.process.wait(60)
        with in_this_process(name, flags) as client:
            salted = chat(client, messages, temperature=0, extra_body={"cache_salt": "other"})
            again = chat(client, messages, temperature=0)
    assert (cached, salted[::2], again[0]) == (0, (text, 0), text)
    assert again[2] > 40
