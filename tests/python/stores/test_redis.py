import signal
import subprocess
import time
import traceback
from urllib.parse import quote

import pytest
import redis
from valkey_server import Valkey, free_port

import sinkwell as sw
from stored_texts import FULL, Engine, fill, one_warning, text

TOKENS = text(400)
PASSWORD = "hunter/2@?#"


def test_a_server_that_is_down_and_then_up(valkey):
    valkey.stop()
    engine = Engine([FULL], store := sw.RedisStore(valkey.url))
    with one_warning(f"RedisStore('{valkey.url}') has failed"):
        assert engine.read(TOKENS) == 0
        assert not engine.index.flush()
    assert engine.count("errors") == 2
    valkey.start()
    assert engine.read(TOKENS) == 399
    assert engine.index.flush()
    assert Engine([FULL], store).read(TOKENS) == 399
    engine.assert_no_leak()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_server_that_was_restarted_is_used_at_once(valkey):
    engine = fill(store := sw.RedisStore(valkey.url), TOKENS)
    valkey.stop()
    valkey.start()
    assert engine.read(other := text(400, 1)) == 0
    assert engine.index.flush()
    assert [Engine([FULL], store).read(each) for each in (TOKENS, other)] == [0, 399]
    assert engine.count("errors") == 0


def test_a_server_that_has_stopped_answering(valkey):
    fill(store := sw.RedisStore(valkey.url, timeout=1000), TOKENS)
    engine = Engine([FULL], store, timeout=0.2)
    valkey.process.send_signal(signal.SIGSTOP)
    with one_warning("timeout of 0.2 s"):
        assert [engine.read(text(400, seed)) for seed in range(3)] == [0, 0, 0]
        engine.assert_no_leak()
    valkey.process.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + 30
    while engine.index.match(TOKENS) == 0 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert engine.read(TOKENS) == 399


def test_a_server_whose_memory_is_full_still_gives_what_it_has(valkey):
    fill(store := sw.RedisStore(valkey.url), TOKENS)
    redis.Redis(port=valkey.port, host="127.0.0.1").config_set("maxmemory", 1)
    engine = Engine([FULL], store)
    with one_warning("maxmemory"):
        engine.read(text(400, 1))
        assert not engine.index.flush()
    assert engine.read(TOKENS) == 399


def test_a_miss_is_one_round_trip(valkey, monkeypatch):
    engine = fill(sw.RedisStore(valkey.url), TOKENS)
    requests, send = [], redis.Connection.send_packed_command
    monkeypatch.setattr(
        redis.Connection, "send_packed_command", lambda *given: requests.append(send(*given))
    )
    assert engine.index.lookup(text(4000, 1)).length == 0
    assert (len(requests), engine.count("errors")) == (1, 0)


@pytest.mark.parametrize(
    "form", ["redis://:{}@{}", "valkey://default:{}@{}/3", "redis://{1}?password={0}"]
)
def test_a_password_opens_the_server_and_reaches_no_message(tmp_path, form):
    with Valkey(tmp_path, "--requirepass", PASSWORD) as server:
        address = f"127.0.0.1:{server.port}"
        fill(store := sw.RedisStore(form.format(quote(PASSWORD, safe=""), address)), TOKENS)
        assert Engine([FULL], store).read(TOKENS) == 399
        wrong = sw.RedisStore(form.format("hunter3", address))
        with one_warning("AuthenticationError") as caught:
            assert Engine([FULL], wrong).index.lookup(TOKENS).length == 0
    assert "hunter" not in f"{store!r} {wrong!r} {caught[0].message}"


def test_a_server_that_repeats_the_password_is_not_quoted(tmp_path):
    with Valkey(
        tmp_path, "--rename-command", "AUTH", "", "--rename-command", "HELLO", ""
    ) as server:
        store = sw.RedisStore(f"redis://:{'hunter' * 40}@127.0.0.1:{server.port}")
        with pytest.raises(OSError, match="unknown command") as failure:
            store.get("0" * 64)
    assert "hunterhunter" not in "".join(traceback.format_exception(failure.value))


BAD_URLS = [
    "http://:hunter@127.0.0.1",
    "redis://:hunter/2@127.0.0.1",
    "redis://me:123/hunter@127.0.0.1",
    "redis://me:123?hunter@127.0.0.1",
    "redis://me:123#hunter@127.0.0.1",
    "redis://127.0.0.1?passwd=hunter",
    "redis://127.0.0.1?db=hunter",
    "redis://:hunter@[127.0.0.1",
    b"redis://:hunter@127.0.0.1",
]


@pytest.mark.parametrize("url", BAD_URLS)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(sw.ArgumentError, match="the URL must be like") as refusal:
        sw.RedisStore(url)
    assert "hunter" not in "".join(traceback.format_exception(refusal.value))


def test_tls_and_a_unix_socket(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    key, certificate, path = (str(folder / name) for name in ("key", "certificate", "socket"))
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    options = ["--tls-port", str(port), "--tls-auth-clients", "no", "--unixsocket", path]
    with Valkey(folder, *options, "--tls-key-file", key, "--tls-cert-file", certificate):
        fill(sw.RedisStore(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}"), TOKENS)
        assert Engine([FULL], sw.RedisStore(f"unix://{path}")).read(TOKENS) == 399
        untrusting = Engine([FULL], sw.RedisStore(f"rediss://127.0.0.1:{port}"))
        with one_warning("certificate verify failed"):
            assert untrusting.index.lookup(TOKENS).length == 0
