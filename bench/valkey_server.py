"""A Valkey or Redis server of our own, on a free port of the loopback address."""

import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Self

INSTALLED = Path(__file__).resolve().parents[1] / ".venv" / "valkey" / "bin"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _program() -> str:
    found = shutil.which("valkey-server", path=INSTALLED)
    found = found or shutil.which("valkey-server") or shutil.which("redis-server")
    if found is None:
        raise FileNotFoundError("There is no valkey-server. Run: make .venv/valkey/installed")
    return found


class Valkey:
    def __init__(self, folder: Path, *options: str) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [_program(), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--save", "", "--dir", str(folder), *options]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise OSError(f"{self._command[0]} has ended with {self.process.returncode}.")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
