"""The flags that several of these scripts take."""

import argparse
from pathlib import Path

import sinkwell as sw
from sinkwell.cli.shared.flags import DEFAULT_MODEL, DTYPES
from sinkwell.cli.shared.values import attention_sink, count

positive = count(1)


def model_parser(description: str | None, model: str = DEFAULT_MODEL) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model)
    return parser


def windowed_parser(
    description: str | None, window: int, model: str = DEFAULT_MODEL
) -> argparse.ArgumentParser:
    parser = model_parser(description, model)
    parser.add_argument("--window", type=positive, default=window)
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--threads", type=positive, default=2)
    return parser


def executorch_parser(description: str | None) -> argparse.ArgumentParser:
    parser = model_parser(description)
    add = parser.add_argument
    add("--attention-sink", type=attention_sink, default=(4, 1020), metavar="S,W")
    add("--programs", type=Path, default=Path("build/pte"), help="the .pte files here are reused")
    return parser


def ggml_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("build", type=Path, help="a build or an installation of llama.cpp")
    parser.add_argument("--threads", type=positive, default=sw.info()["threads"])
    return parser
