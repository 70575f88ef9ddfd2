"""`generate_batch`, against eager attention on each request alone."""

import pytest
import torch

import sinkwell as sw
import sinkwell.transformers
from models import continuous_texts, family_model, random_ids

# Requests join and leave, prompts are cut, and two share their first pages.
PROMPTS = [random_ids(length)[0].tolist() for length in (50, 3, 21, 37)]
PROMPTS.append([*PROMPTS[0][:40], 5, 6])


def alone(model):
    texts = (model.generate(torch.tensor([ids]), max_new_tokens=12) for ids in PROMPTS)
    return [text[0, -12:].tolist() for text in texts]


@pytest.mark.parametrize("model_type", ["llama", "gemma2", "gpt_oss", "deepseek_v3"])
def test_each_request_gets_the_text_that_it_gets_alone(model_type, monkeypatch):
    model = family_model(model_type)
    expected = alone(model)
    calls, attention = [], sw.borrowed.attention
    monkeypatch.setattr(sw.borrowed, "attention", lambda **a: calls.append(a) or attention(**a))
    model.set_attn_implementation("sinkwell")
    assert continuous_texts(model, PROMPTS, 12) == expected
    assert max(len(call["entries"]) for call in calls) > 2
    assert model.config._attn_implementation == "sinkwell"


def test_other_attention_is_left_alone():
    model = family_model("llama")
    assert continuous_texts(model, PROMPTS, 12) == alone(model)


@pytest.mark.parametrize("model_type", ["gemma3n_text", "llama4_text", "qwen3_next"])
def test_what_is_not_handled_is_refused_in_the_callers_thread(model_type):
    model = family_model(model_type)
    model.set_attn_implementation("sinkwell")
    with pytest.raises(sw.ArgumentError, match=f"does not handle this {model_type}"):
        continuous_texts(model, PROMPTS, 12)
