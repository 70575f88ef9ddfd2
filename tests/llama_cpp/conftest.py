import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest
from ggml_graphs import back_end_path


@pytest.fixture(scope="session")
def back_end():
    return str(back_end_path())


@pytest.fixture
def server(tmp_path):
    """Starts one on loopback. Yields a function that sends it a request, and its log's path."""

    @contextmanager
    def started(*command, env, ready="health"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        log = tmp_path / f"{port}.log"

        def ask(path, body=None):
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/{path}",
                body and json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with opener.open(request, timeout=300) as answer:
                return json.load(answer)

        command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        with (
            log.open("w") as file,
            subprocess.Popen(command, env=env, stdout=file, stderr=file) as process,
        ):
            try:
                deadline = time.monotonic() + 120
                while True:
                    assert process.poll() is None, log.read_text(errors="replace")[-3000:]
                    assert time.monotonic() < deadline
                    try:
                        ask(ready)
                        break
                    except OSError:
                        time.sleep(0.2)
                yield ask, log
            finally:
                process.kill()

    return started
