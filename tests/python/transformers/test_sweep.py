"""A part of the sweep over all types: one of each way to work, and of each cause of refusal."""

import re
from pathlib import Path

import pytest

from sweep.judge import Verdict, judge
from sweep.page import cause_in

PAGE = Path(__file__).parents[3] / "docs" / "reference" / "models.md"
STREAMS = ("cohere2", "deepseek_v2", "falcon", "gemma4", "jetmoe", "nanochat", "qwen3_5", "zamba2")
WORKS = {
    **dict.fromkeys(("bart", "opt", "roberta", "trocr"), "learned positions"),
    **dict.fromkeys(("deepseek_v32", "dots3_note", "glm_moe_dsa", "hy_v4", "qwen4"), "an indexer"),
    "gptj": "no rotary module",
    "hunyuan_v1_dense": "a norm after it",
    "ministral3": "scales its queries",
}
REFUSED = {
    "bloom": "applies baddbmm",
    "deepseek_v4": "compressed keys",
    "doge": "mask of its own",
    "gpt_neo": "applies where",
    "mamba": "no attention layers",
    "moshi": "keeps 9 tokens of layer 0, but its mask shows them all",
    "recurrent_gemma": "other results for a text in pieces",
}


def row_of(model_type):
    return re.search(rf"^.*`{model_type}`.*$", PAGE.read_text(), re.MULTILINE)[0]


@pytest.mark.parametrize("model_type", STREAMS)
def test_a_type_streams(model_type):
    assert judge(model_type) == Verdict()
    assert not row_of(model_type).startswith("|")


@pytest.mark.parametrize(("model_type", "words"), WORKS.items())
def test_a_type_works_and_says_why_it_cannot_stream(model_type, words):
    verdict = judge(model_type)
    assert verdict.refusal is None
    assert words in cause_in(verdict.why_not_streaming) in row_of(model_type)


@pytest.mark.parametrize(("model_type", "words"), REFUSED.items())
def test_a_type_is_refused_with_its_cause(model_type, words):
    assert words in cause_in(judge(model_type).refusal) in row_of(model_type)
