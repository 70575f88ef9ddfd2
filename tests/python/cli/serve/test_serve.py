"""One `sinkwell serve` in a process of its own, and the official client."""

import json
import os
import re
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from cli.serve.servers import chat, client_of, greedy, ids_of, in_own_process, refusal, said, saved
from models import small_model, tokenizer_of

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

# `make test-serve` asks for 1,000.
REQUESTS = int(os.environ.get("SINKWELL_TEST_REQUESTS", "80"))
# A token takes 2 layers x 2 heads x 16 numbers x 4 bytes, for its key and again for its value.
MAX_BYTES, ROOM = 2**21, 4096
SYSTEM = "Mary Shelley published Frankenstein in 1818. " * 8


@pytest.fixture(scope="module")
def model():
    return small_model(vocab_size=len(tokenizer_of()), max_position_embeddings=8192)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    flags = f"--threads 1 --max-bytes {MAX_BYTES}"
    with in_own_process(saved(model, folder / "model"), flags, folder / "log") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with client_of(server.url) as client:
        yield client


def salted():
    """Options for requests that find nothing of another test's."""
    return {"extra_body": {"cache_salt": uuid.uuid4().hex}}


def words(count):
    """A prompt of so many tokens."""
    return " a" * count


def test_it_listens_on_loopback_and_lists_only_its_model(server, client):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/v1", server.url)
    assert [each.id for each in client.models.list()] == [server.name]


@both_ways
def test_a_second_question_reuses_the_system_prompt_and_gets_the_models_answer(
    client, model, stream
):
    first, second, salt = said("Who?", SYSTEM), said("When was that?", SYSTEM), salted()
    shared = [a == b for a, b in zip(ids_of(first), ids_of(second), strict=False)].index(False)
    assert shared > 80
    for messages, cached in (first, 0), (second, shared), (first, len(ids_of(first)) - 1):
        expected = greedy(model, ids_of(messages), 5), "length", cached
        assert chat(client, messages, stream, **salt) == expected


@both_ways
def test_completions_run_on_the_same_prefixes(server, client, model, stream):
    ids = tokenizer_of()(SYSTEM).input_ids
    options = {"model": server.name, "prompt": SYSTEM, "max_tokens": 5} | salted()
    if stream:
        options |= {"stream": True, "stream_options": {"include_usage": True}}
    for cached in 0, len(ids) - 1:
        reply = client.completions.create(**options)
        parts = list(reply) if stream else [reply]
        assert "".join(c.text for part in parts for c in part.choices) == greedy(model, ids, 5)
        assert parts[-1].usage.prompt_tokens_details.cached_tokens == cached


@both_ways
def test_responses_run_on_the_same_prefixes(server, client, model, stream):
    ids = ids_of([{"role": "system", "content": "Be brief."}, *said("Who?", SYSTEM)])
    options = {"model": server.name, "input": said("Who?", SYSTEM), "instructions": "Be brief."}
    options |= {"max_output_tokens": 5, "stream": stream} | salted()
    for cached in 0, len(ids) - 1:
        reply = client.responses.create(**options)
        reply = list(reply)[-1].response if stream else reply
        assert reply.output_text == greedy(model, ids, 5)
        assert reply.usage.input_tokens_details.cached_tokens == cached
        assert (reply.status, reply.incomplete_details.reason) == (
            "incomplete",
            "max_output_tokens",
        )


def test_no_prefix_is_shared_between_salts(server, client):
    def cached(fields):
        body = {"prompt": "Salt and pepper", "max_tokens": 1} | fields
        # As ASCII, in which even half of a surrogate pair has a spelling.
        reply = client.post("/completions", content=json.dumps(body).encode(), cast_to=object)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    odd = ["", " ", "null", "None", "a", "A", "a\0", "a\0b", "\xe9", "e\u0301", "\ud800", "\udc00"]
    salts = [{}, *({"cache_salt": each} for each in [*odd, "a" * 10**5, "a" * 10**5 + "b"])]
    assert [cached(each) for each in salts] == [0] * len(salts)
    assert [cached(each) for each in salts] == [2] * len(salts)
    for other in 0, False, 1.5, [], ["a"], {}:
        status, message = refusal(cached, {"cache_salt": other})
        assert (status, "cache_salt" in message) == (400, True)


def test_eight_clients_at_once_each_get_their_own_answer(server, model):
    questions, salt = [said(f"What is {index}?", SYSTEM) for index in range(8)], salted()

    def ask(index):
        with client_of(server.url) as own:
            return chat(own, questions[index], stream=index % 2, **salt)

    with ThreadPoolExecutor(8) as pool:
        texts, _, cached = zip(*pool.map(ask, range(8)), strict=True)
    assert list(texts) == [greedy(model, ids_of(each), 5) for each in questions]
    assert len(set(texts)) > 1
    assert sorted(each > 80 for each in cached) == [False] + [True] * 7


@both_ways
def test_a_client_that_hangs_up_stops_its_answer_and_frees_its_pages(server, client, stream):
    start = len(server.log.read_text())
    options = {"model": server.name, "prompt": words(7), "max_tokens": 4000}
    if stream:
        with client.completions.create(**options, stream=True) as chunks:
            next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            client.completions.create(**options, timeout=0.7)
    # This one needs every page.
    reply = client.completions.create(model=server.name, prompt=words(ROOM - 1), max_tokens=1)
    assert reply.usage.total_tokens == ROOM
    written = server.said_since(start, r" 7 prompt tokens.* wrote ([\d,]+), stopped")[1]
    assert int(written.replace(",", "")) < 3000


@both_ways
def test_a_request_beyond_max_bytes_is_refused_while_another_goes_on(server, client, stream):
    def complete(prompt, **options):
        return client.completions.create(model=server.name, prompt=words(prompt), **options)

    with complete(3, max_tokens=60, stream=True) as other:
        for prompt, limit in (ROOM, {}), (10, {"max_tokens": ROOM - 9}):
            status, message = refusal(complete, prompt, stream=stream, **limit)
            assert status == 400
            assert f"--max-bytes {MAX_BYTES:,}, has room for {ROOM:,}" in message
        assert list(other)[-1].choices[0].finish_reason == "length"


def test_an_answer_without_a_limit_ends_where_the_room_does(server, client):
    reply = client.completions.create(model=server.name, prompt=words(ROOM - 3))
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


@both_ways
def test_the_text_ends_before_a_stop_string_that_spans_tokens(client, model, stream):
    whole = greedy(model, ids_of(said("Hi")), 8)
    cut = len(greedy(model, ids_of(said("Hi")), 3)) - 1
    stops = [whole[cut : cut + 4], whole[:2] + "never"]
    assert chat(client, said("Hi"), stream, max_tokens=8, stop=stops)[:2] == (whole[:cut], "stop")


def test_a_stop_string_ends_the_work_but_cannot_begin_in_the_prompt(server, client):
    (token,) = tokenizer_of()(" cat").input_ids
    options = {"model": server.name, "prompt": "A", "max_tokens": 4, "logit_bias": {token: 100}}
    for stop, text, tokens in ("t c", " ca", 2), ("A cat", " cat" * 4, 4):
        reply = client.completions.create(**options, stop=stop)
        assert (reply.choices[0].text, reply.usage.completion_tokens) == (text, tokens)


def test_a_developers_message_is_the_system_prompt_of_a_template_without_that_role(client, model):
    messages = [{"role": "developer", "content": SYSTEM}, *said("Who?")]
    assert chat(client, messages)[0] == greedy(model, ids_of(said("Who?", SYSTEM)), 5)


def test_a_temperature_samples_and_a_seed_repeats_only_its_own_request(client):
    def text(**options):
        return chat(client, said("Hi"), **options)[0]

    seeded, after, again, after_again = (text(temperature=1, seed=s) for s in (1, None, 1, None))
    assert seeded == again
    assert len({seeded, after, after_again, text(temperature=1, seed=2), text()}) == 5
    assert text(temperature=0) == text(temperature=1e-30) == text(top_p=0) == text()


def test_options_that_ask_for_nothing_change_nothing(client):
    idle = {"n": 1, "presence_penalty": 0.0, "frequency_penalty": 0, "logprobs": False, "stop": []}
    idle |= {"tools": [], "logit_bias": {}, "user": "me", "seed": None, "tool_choice": "auto"}
    assert chat(client, said("Hi"), **idle)[0] == chat(client, said("Hi"))[0]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"n": 2}, "n is 2"),
        ({"logprobs": True}, "logprobs is True"),
        ({"presence_penalty": 1}, "presence_penalty is 1"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"reasoning_effort": "low"}, "does not support reasoning_effort"),
        ({"top_k": 5}, "top_k only inside generation_config"),
        ({"stream_options": {"continuous_usage_stats": True}}, "continuous_usage_stats"),
        ({"messages": [{"role": "User", "content": "Hi"}]}, "role is 'User'"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"temperature": "hot"}, "temperature is 'hot'"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"logit_bias": {"5": 1e300}}, "logit_bias.5 is 1e+300"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "no place for them"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"generation_config": '{"cache_implementation": "static"}'}, "cache_implementation"),
        ({"generation_config": "{"}, "generation_config"),
        ({"chat_template_kwargs": {"truncation": True}}, "has truncation"),
        ({"messages": None}, "lacks messages"),
        ({"messages": [{"content": "Hi"}]}, "lacks 'role'"),
        ({"messages": said([{"type": "image_url", "image_url": "data:,"}])}, "only text"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_before_a_stream_begins(client, fields, words):
    status, message = refusal(chat, client, said("Hi"), stream=True, extra_body=fields)
    assert (status, words in message) == (400, True), message


def test_no_request_reaches_another_model(server, client, model, tmp_path):
    other = saved(model, tmp_path)
    for route, body in {
        "chat/completions": {"messages": said("Hi")},
        "completions": {"prompt": "Hi"},
        "responses": {"input": "Hi"},
    }.items():
        status, message = refusal(client.post, route, body=body | {"model": other}, cast_to=object)
        assert (status, f"has only {server.name!r}" in message) == (404, True)
    for path in "/load_model", "/reset", "/v1/systemone", "/v1/audio/transcriptions":
        url = server.url.removesuffix("/v1") + path
        status, message = refusal(client.post, url, body={"model": other}, cast_to=object)
        assert (status, f"has no POST {path}" in message) == (404, True)
    assert [each.id for each in client.models.list()] == [server.name]


def test_many_requests_run_in_level_memory(server, client):
    def ask(index):
        """Each brings 150 KB of new keys. Some have a new salt, hang up or are refused."""
        messages = said(f"{index}{words(300)}", SYSTEM)
        if index % 10 == 8:
            assert refusal(chat, client, messages, max_tokens=ROOM)[0] == 400
        elif index % 10 == 9:
            options = {"model": server.name, "max_tokens": 3000, "stream": True}
            client.chat.completions.create(messages=messages, **options).close()
        else:
            salt = salted() if index % 3 else {}
            assert chat(client, messages, index % 2, max_tokens=2, **salt)[1] == "length"
        return server.resident_bytes()

    sizes, quarter = [ask(index) for index in range(REQUESTS)], REQUESTS // 4
    early, late = min(sizes[quarter : 2 * quarter]), min(sizes[-quarter:])
    print(f"{REQUESTS:,} requests: {early / 2**20:.1f} MiB early, {late / 2**20:.1f} MiB late")
    assert late - early < 3 * 2**20


def test_ctrl_c_ends_the_server_and_tells_those_who_wait(server, client):
    """This is the last test, since they all share the server."""
    options = {"model": server.name, "prompt": "A", "max_tokens": 4000, "stream": True}
    with client.completions.create(**options) as chunks:
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(chunks)
    assert server.process.wait(60) == 130
    log = server.log.read_text()
    assert log.endswith("sinkwell: interrupted\n")
    assert "Traceback" not in log
    socket.create_server(("127.0.0.1", client.base_url.port)).close()
