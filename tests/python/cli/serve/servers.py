"""Real servers on loopback, and what a model says without sinkwell."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest
import torch

from models import tokenizer_of
from sinkwell.cli.commands import make_parser
from sinkwell.cli.serve.run import listen, load_generator
from sinkwell.cli.serve.server import Server


def client_of(url):
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=120)


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer_of().save_pretrained(folder)
    return str(folder)


@dataclass
class Running:
    name: str
    process: subprocess.Popen
    log: Path
    url: str = ""

    def said_since(self, start, pattern):
        def find():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text()[start:])

        return soon(find)

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def in_own_process(name, flags, log):
    line = [sys.executable, "-m", "sinkwell", "serve", "--model", name, "--port", "0"]
    line += ["--dtype", "f32", *flags.split()]
    with log.open("w") as file, subprocess.Popen(line, stderr=file) as process:
        try:
            running = Running(name, process, log)
            running.url = running.said_since(0, r" at (\S+); ")[1]
            yield running
        finally:
            process.kill()


@contextmanager
def in_this_process(name, flags=""):
    """A client of a server that takes no time to import."""
    args = make_parser().parse_args(["serve", "--model", name, "--dtype", "f32", *flags.split()])
    with listen(args.host, 0) as listener:
        server = Server(name, load_generator(args))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}/v1") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def said(text, system=None):
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": text}]


def ids_of(messages):
    return tokenizer_of().apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@torch.no_grad()
def greedy(model, ids, tokens, visible=lambda text: text):
    """Each token comes from a forward of all that is visible, with no cache."""
    text = list(ids)
    for _ in range(tokens):
        logits = model(torch.tensor([visible(text)]), use_cache=False, logits_to_keep=1).logits
        text.append(int(logits[0, -1].argmax()))
    return tokenizer_of().decode(text[len(ids) :], skip_special_tokens=True)


def chat(client, messages, stream=False, **options):
    """The text, the reason for its end, and the cached tokens."""
    options = {"model": client.models.list().data[0].id, "max_tokens": 5} | options
    if not stream:
        reply = client.chat.completions.create(messages=messages, **options)
        choice, details = reply.choices[0], reply.usage.prompt_tokens_details
        return choice.message.content, choice.finish_reason, details.cached_tokens
    *chunks, last = client.chat.completions.create(
        messages=messages, stream=True, stream_options={"include_usage": True}, **options
    )
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return text, chunks[-1].choices[0].finish_reason, last.usage.prompt_tokens_details.cached_tokens


def refusal(call, *args, **kwargs):
    with pytest.raises(openai.APIStatusError) as raised:
        call(*args, **kwargs)
    return raised.value.status_code, raised.value.response.json()["error"]["message"]


def soon(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
