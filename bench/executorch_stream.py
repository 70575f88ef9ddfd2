"""Runs an exported model for many windows in mixed chunk lengths, from Python and from C++.

Every logit is compared with the transformers path's, and each runner has a process of its own,
whose memory is watched. The status is 1 if logits differ or memory grows. It takes several minutes,
and needs Linux.
"""

import multiprocessing
import random
import subprocess
import sys
from collections.abc import Iterator
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from pydoc_data.topics import topics

import torch
from executorch.runtime import Runtime
from flags import executorch_parser, positive

from sinkwell._integrations import PREFIX
from sinkwell.cli.shared.model import Policy, load_model
from sinkwell.executorch import export
from sinkwell.executorch._model import DEFAULT_MAX_FORWARD
from sinkwell.executorch._plugin import host_prefix

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "executorch"
CHUNKS = (1, 1, 1, 2, 7, 33, 63, 64, 65, 100, DEFAULT_MAX_FORWARD)
# The two paths sum their float32 matrix products in different orders.
TOLERANCE = 2e-3
# Memory counts as flat if its peak grows by no more than this after the first windows.
SETTLING_WINDOWS = 3
MOST_GROWTH_MIB = 2


def serve(path: Path, connection: Connection) -> None:
    program = Runtime.get().load_program(path)
    forward, length = program.load_method("forward"), 0
    while ids := connection.recv():
        positions = torch.arange(length, length + len(ids))
        length += len(ids)
        connection.send_bytes(
            forward.execute([torch.tensor([ids]), positions])[0].flatten().numpy()
        )


class FromPython:
    def __init__(self, path: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(path, theirs), daemon=True)
        self.process.start()

    def logits(self, ids: list[int], size: int) -> bytes:
        self._connection.send(ids)
        return self._connection.recv_bytes(size)

    def close(self) -> None:
        self._connection.send([])
        self.process.join()


class FromCpp:
    def __init__(self, path: Path) -> None:
        build = path.parent / "runner"
        prefixes = f"-DCMAKE_PREFIX_PATH={PREFIX};{host_prefix()}"
        configure = ["-S", str(EXAMPLE), "-B", str(build), "-DCMAKE_BUILD_TYPE=Release", prefixes]
        for arguments in (configure, ["--build", str(build)]):
            command = [sys.executable, "-m", "cmake", *arguments]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        self.process = subprocess.Popen(
            [build / "runner", path, "0", "/dev/stdout"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def logits(self, ids: list[int], size: int) -> bytes:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self.process.stdin.write(f"{' '.join(map(str, ids))}\n".encode())
        self.process.stdin.flush()
        return self.process.stdout.read(size)

    def close(self) -> None:
        self.process.communicate()


def peak_mib(pid: int | None) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def chunks_of(ids: list[int]) -> Iterator[list[int]]:
    """The longest comes first, so that later ones need no more of the program's own memory."""
    dice, first = random.Random(0), 0
    for length in chain(reversed(CHUNKS), iter(lambda: dice.choice(CHUNKS), 0)):
        if first >= len(ids):
            return
        yield ids[first : first + length]
        first += length


@torch.no_grad()
def main() -> int:
    parser = executorch_parser(__doc__)
    parser.add_argument("--windows", type=positive, default=20)
    args = parser.parse_args()

    model = load_model(args.model, "f32")
    sink_tokens, window = args.attention_sink
    args.programs.mkdir(parents=True, exist_ok=True)
    path = args.programs / f"{Path(args.model).name}-{sink_tokens}-{window}.pte"
    if not path.exists():
        export(model.network, path, attention_sink=args.attention_sink)

    span = sink_tokens + window
    ids = model.tokenizer("\n".join(topics.values())).input_ids[: args.windows * span]
    cache = model.new_cache(Policy(sink_tokens, window, streaming=True))
    runners: dict[str, FromPython | FromCpp] = {"Python": FromPython(path), "C++": FromCpp(path)}
    errors = {name: torch.zeros(()) for name in runners}
    settled = dict.fromkeys(runners, 0.0)
    length = 0
    for chunk in chunks_of(ids):
        expected = model.network(torch.tensor([chunk]), cache=cache).logits.flatten()
        for name, runner in runners.items():
            data = bytearray(runner.logits(chunk, expected.nbytes))
            error = (torch.frombuffer(data, dtype=torch.float32) - expected).abs().max()
            errors[name] = errors[name].maximum(error)  # which keeps a NaN
            if length < SETTLING_WINDOWS * span:
                settled[name] = peak_mib(runner.process.pid)
        length += len(chunk)

    print(f"{args.model}, {sink_tokens} sink tokens + window {window}, {length:,} tokens")
    passed = True
    for name, runner in runners.items():
        peak = peak_mib(runner.process.pid)
        runner.close()
        print(
            f"{name:6} logits within {errors[name]:.1e}; peak memory {settled[name]:.1f} MiB after "
            f"{SETTLING_WINDOWS} windows, {peak:.1f} MiB after {length / span:.0f}"
        )
        passed &= bool(errors[name] <= TOLERANCE) and peak - settled[name] <= MOST_GROWTH_MIB
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
