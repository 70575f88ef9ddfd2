"""A page's Python blocks run in order, in one namespace."""

import re
import sys

import mlx.core as mx
import pytest
import torch

from docs.pages import ROOT, blocks
from models import REAL_MODEL
from ranks import on_ranks

SPLIT = "docs/guide/layer-split.md"
PAGES = sorted({block.page for block in blocks("python")} - {SPLIT})

# On a CPU, MLX runs a C++ compiler for each function that a model compiles, which takes seconds.
mx.disable_compile()


def run(page, models):
    names = {"__name__": "__main__"}
    for block in blocks("python", pages=[page]):
        text = re.sub(r"(max_(?:new_)?tokens)=[\d_]+", r"\1=3", block.text)
        for named, used in models.items():
            text = text.replace(named, used)
        # The empty lines make a traceback point into the page.
        program = compile("\n" * block.line + text, ROOT / page, "exec")
        if block.runs:
            exec(program, names)


@pytest.fixture(autouse=True)
def _a_page_leaves_the_process_as_it_was():
    with torch.enable_grad():
        yield
    for name in [name for name in sys.modules if name.startswith("flash_attn")]:
        del sys.modules[name]


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, stand_in):
    # GPT-2 would be a download of 500 MB, and exporting the real model takes minutes.
    models = {"openai-community/gpt2": "distilbert/distilgpt2"}
    run(page, {REAL_MODEL: stand_in} if page == "docs/guide/executorch.md" else models)


@on_ranks(2)
def test_the_layer_split_runs_on_two_ranks():
    run(SPLIT, {})
