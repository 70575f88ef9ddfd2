"""The real model, under the official client."""

import time
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import pytest
import redis
import torch
from valkey_server import Valkey

from cli.serve.servers import chat, client_of, ids_of, in_own_process, in_this_process, said, soon
from docs.pages import blocks
from models import REAL_MODEL, tokenizer_of
from transformers import AutoModelForCausalLM

SYSTEM = f"Answer in a few words.\n{topics['types'][:1500]}"
COUNTRIES = ("France", "Italy", "Spain", "Japan", "Egypt", "Peru", "Canada", "Kenya")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with in_own_process(REAL_MODEL, "", tmp_path_factory.mktemp("serve") / "log") as running:
        yield running


def test_eight_clients_get_what_transformers_writes_without_sinkwell(server):
    questions = [said(f"What is the capital of {each}?", SYSTEM) for each in COUNTRIES]

    def ask(index):
        with client_of(server.url) as client:
            return chat(client, questions[index], stream=index % 2, max_tokens=24)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8)))
    model = AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    for messages, (text, reason, _) in zip(questions, answers, strict=True):
        ids = ids_of(messages)
        written = model.generate(torch.tensor([ids]), max_new_tokens=24)[0, len(ids) :]
        assert text == tokenizer_of().decode(written, skip_special_tokens=True)
        assert reason == ("stop" if len(written) < 24 else "length")
    shared = len(tokenizer_of()(SYSTEM).input_ids)
    assert sorted(cached > shared for *_, cached in answers) == [False] + [True] * 7


def test_a_response_that_ends_by_itself_is_completed(server):
    options = {"model": REAL_MODEL, "input": "What is the capital of France?"}
    with client_of(server.url) as client, client.responses.stream(**options) as stream:
        for reply in stream.get_final_response(), client.responses.create(**options):
            assert (reply.status, "Paris" in reply.output_text) == ("completed", True)


def test_the_guides_programs_run(server, capsys):
    names = {}
    for block in blocks("python", pages=["docs/guide/serving.md"]):
        exec(block.text.replace("http://127.0.0.1:8000/v1", server.url), names)
    *_, first, second = capsys.readouterr().out.splitlines()
    assert int(first.split()[0]) < 10 < 1000 < int(second.split()[0])


def test_with_a_window_it_still_answers_past_its_context():
    messages = said(" ".join(topics.values())[:45_000])
    messages += [{"role": "assistant", "content": "I have read it."}]
    assert len(ids_of(messages)) > 8192
    with in_this_process(REAL_MODEL, "--window 508 --max-bytes 256MiB") as client:
        for country, capital in ("France", "Paris"), ("Italy", "Rome"):
            messages += said(f"What is the capital of {country}?")
            text, _, cached = chat(client, messages, max_tokens=16)
            assert capital in text
            messages += [{"role": "assistant", "content": text}]
    assert cached > 8192


def test_two_processes_on_one_valkey_share_what_either_has_read(tmp_path):
    messages = said("What is a tuple?", SYSTEM)
    with Valkey(tmp_path) as valkey:
        flags = f"--prefix-store {valkey.url}"
        with (
            in_own_process(REAL_MODEL, flags, tmp_path / "first") as first,
            in_own_process(REAL_MODEL, flags, tmp_path / "second") as second,
            client_of(first.url) as one,
            client_of(second.url) as other,
            redis.Redis.from_url(valkey.url) as store,
        ):
            text, _, cached = chat(one, messages, max_tokens=40)
            soon(lambda: 0 < store.dbsize() == (time.sleep(2) or store.dbsize()))
            assert (cached, "tuple" in text) == (0, True)
            assert chat(other, messages, max_tokens=40)[::2] == (text, len(ids_of(messages)) - 1)
