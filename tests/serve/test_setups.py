"""Servers with other flags and other kinds of model."""

import json

import pytest

from cli.serve.servers import chat, greedy, ids_of, in_this_process, refusal, said, saved
from models import LONG_ROPE, family_model, small_model, tokenizer_of
from transformers import AutoTokenizer

SYSTEM = "Mary Shelley published Frankenstein in 1818. " * 12


@pytest.fixture(autouse=True)
def _one_tokenizer(monkeypatch):
    tokenizer = tokenizer_of()
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda _: tokenizer)


@pytest.mark.parametrize("flags", ["", "--window 60 --no-streaming"])
def test_without_streaming_positions_the_context_is_the_limit(tmp_path, flags):
    model = small_model(vocab_size=len(tokenizer_of()))
    with in_this_process(saved(model, tmp_path), flags) as client:
        status, message = refusal(chat, client, said(SYSTEM, SYSTEM))
        assert (status, "the model's context has room for 256" in message) == (400, True)


def test_a_request_starts_from_the_models_own_settings(tmp_path):
    model = small_model(vocab_size=len(tokenizer_of()))
    model.generation_config.update(do_sample=True, temperature=5.0)
    with in_this_process(saved(model, tmp_path)) as client:
        assert len({chat(client, said("Hi"))[0] for _ in range(2)}) == 2
        assert len({chat(client, said("Hi"), temperature=0)[0] for _ in range(2)}) == 1


def test_a_hybrid_shares_its_state_after_the_system_prompt(tmp_path):
    model = family_model("qwen3_next", vocab_size=len(tokenizer_of()))
    after_system = ids_of(said("", SYSTEM)).index(tokenizer_of().eos_token_id) + 1
    with in_this_process(saved(model, tmp_path)) as client:
        for question, cached in ("Who?", 0), ("When?", after_system):
            messages = said(question, SYSTEM)
            # Qwen's parser of replies strips them.
            expected = greedy(model, ids_of(messages), 5).strip()
            assert chat(client, messages) == (expected, "length", cached)


def test_a_rope_that_depends_on_the_length_is_served_without_sharing(tmp_path):
    model = small_model(vocab_size=len(tokenizer_of()), **LONG_ROPE)
    with in_this_process(saved(model, tmp_path)) as client:
        for messages in said("Who?", "Be brief."), said(SYSTEM, "Be brief."):
            assert chat(client, messages) == (greedy(model, ids_of(messages), 5), "length", 0)


def test_a_call_of_a_tool_reaches_the_client(tmp_path, monkeypatch):
    call = '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>'
    tokenizer = type(tokenizer_of()).from_pretrained(tokenizer_of().name_or_path)
    tokenizer.add_tokens([call])
    tokenizer.chat_template = "{{ tools | tojson }}" + tokenizer.chat_template
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda _: tokenizer)
    name = saved(small_model("qwen2", vocab_size=len(tokenizer)), tmp_path)
    options = {"model": name, "messages": said("Add."), "max_tokens": 1}
    options |= {"tools": [{"type": "function", "function": {"name": "add"}}]}
    options |= {"logit_bias": {len(tokenizer) - 1: 100}}
    with in_this_process(name) as client:
        whole = client.chat.completions.create(**options)
        with client.chat.completions.stream(**options) as stream:
            streamed = stream.get_final_completion()
        without = client.chat.completions.create(**options, tool_choice="none")
    for choice in whole.choices[0], streamed.choices[0]:
        (made,) = (each.function for each in choice.message.tool_calls)
        assert (made.name, json.loads(made.arguments)) == ("add", {"a": 1})
        assert choice.finish_reason == "tool_calls"
    assert without.usage.prompt_tokens < whole.usage.prompt_tokens
