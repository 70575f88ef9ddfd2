"""Times the first token after a shared system prompt, from `sinkwell serve` and its host.

All servers run at once on loopback, and take turns. Each has answered one request with the prompt
before, and each round asks a new question. Run it on an idle machine.
"""

import argparse
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pydoc_data.topics import topics

import openai
from flags import model_parser, positive
from paired import LEGEND, speedup

import sinkwell as sw
import transformers
from sinkwell.cli.shared.flags import DTYPES

TORCH_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
SUBJECTS = ("loops", "names", "classes", "numbers", "strings", "errors", "modules", "functions")
OURS = "sinkwell serve"
# Continuous batching does not share the last chunk of a request that ends with its first token.
ANSWER = 3


def commands(args: argparse.Namespace) -> dict[str, list[str]]:
    ours = ["sinkwell", "serve", "--model", args.model, "--dtype", args.dtype]
    stock = ["transformers.cli.transformers", "serve", args.model, "--device", "cpu"]
    stock += ["--dtype", TORCH_NAMES[args.dtype]]
    batching = [*stock, "--continuous-batching"]
    # Without a number of blocks, it takes most of the free memory. A block is shared only whole.
    for_blocks = {
        f"transformers serve --continuous-batching --cb-block-size {size}": [
            *batching,
            *("--cb-block-size", str(size), "--cb-num-blocks", str(4 * args.prefix // size + 8)),
            *("--cb-max-batch-tokens", "512"),
        ]
        for size in args.block_sizes
    }
    return {OURS: [*ours, "--threads", str(args.threads)], "transformers serve": stock} | for_blocks


@contextmanager
def serving(command: list[str], threads: int) -> Iterator[openai.OpenAI]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [sys.executable, "-m", *command, "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(line, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while not is_up(client):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{' '.join(line)} has ended:\n{log.read()}")
                time.sleep(0.5)
            yield client
        finally:
            server.send_signal(signal.SIGTERM)


def is_up(client: openai.OpenAI) -> bool:
    try:
        client.models.list()
    except openai.APIConnectionError:
        return False
    return True


def first_token(client: openai.OpenAI, model: str, system: str, question: str) -> tuple[float, str]:
    start, first = time.perf_counter(), None
    for chunk in client.chat.completions.create(
        model=model,
        messages=[{"role": "system", "content": system}, {"role": "user", "content": question}],
        max_tokens=ANSWER,
        temperature=0,
        stream=True,
    ):
        if first is None and (text := chunk.choices[0].delta.content):
            first = time.perf_counter() - start, text
    if first is None:
        sys.exit(f"{client.base_url} has written no text.")
    return first


def arguments() -> argparse.Namespace:
    parser = model_parser(__doc__)
    add = parser.add_argument
    add("--prefix", type=positive, default=4000, help="tokens that the requests share")
    add("--rounds", type=positive, default=8)
    add("--block-sizes", type=positive, nargs="*", default=[256, 16, 4], help="to batch with")
    add("--dtype", choices=DTYPES, default="f32")
    add("--threads", type=positive, default=2)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    words = " ".join(" ".join(topics.values()).split()[: args.prefix])
    system = str(tokenizer.decode(tokenizer(words).input_ids[: args.prefix]))
    print(f"{args.model}, a system prompt of {len(tokenizer(system).input_ids):,} tokens")
    print(f"{sw.info()['isa']}, {args.dtype}, {args.threads} threads,", end=" ")
    print(f"transformers {transformers.__version__}. {LEGEND}\n", flush=True)
    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(serving(command, args.threads))
            for name, command in commands(args).items()
        }

        def ask(question: str) -> dict[str, tuple[float, str]]:
            return {
                n: first_token(each, args.model, system, question) for n, each in clients.items()
            }

        cold = ask("What is this text about?")
        rounds = [
            ask(f"{index + 1}. What does the text say about {SUBJECTS[index % len(SUBJECTS)]}?")
            for index in range(args.rounds)
        ]
    times = {name: [each[name][0] for each in rounds] for name in clients}
    print("| server | first request | later ones | sinkwell is sooner by | same token |")
    print("| --- " * 5 + "|")
    for name in clients:
        same = sum(each[name][1] == each[OURS][1] for each in rounds)
        cells = [f"{cold[name][0]:.2f} s", f"{statistics.median(times[name]) * 1e3:,.0f} ms"]
        versus = [speedup(times[OURS], times[name]), f"{same} of {args.rounds}"]
        print(f"| `{name}`", *cells, *(["", ""] if name == OURS else versus), sep=" | ", end=" |\n")


if __name__ == "__main__":
    main()
