import re
from typing import get_args

import pytest

from sinkwell._layer import StorageName
from sinkwell.cli.shared.terminal import printable
from transformers import AutoModelForCausalLM


def test_the_default_model_answers_a_question(sinkwell):
    status, out, err = sinkwell("generate --chat --max-new-tokens 12", "What is France's capital?")
    assert (status, "Paris" in out) == (0, True)
    assert "4 sink tokens + window 1,020" in err


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_generate_is_greedy_even_if_the_model_asks_for_sampling(sinkwell, tokenizer, name):
    ids = tokenizer("Once upon a time", return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(name)
    expected = tokenizer.decode(model.generate(ids, max_new_tokens=20, do_sample=False)[0, 4:])
    command = f"generate --model {name} --dtype f32 --max-new-tokens 20"
    assert sinkwell(command, "Once upon a time")[1] == printable(expected) + "\n"


@pytest.mark.parametrize("drafts", ["", "--lookup", "--draft mistral"])
def test_sampling_follows_its_seed(sinkwell, drafts):
    command = "generate --model llama --file text --window 50 --max-new-tokens 9 --temperature 1"
    texts = [sinkwell(f"{command} {drafts} --seed {seed}")[1] for seed in "112"]
    assert texts[0] == texts[1] != texts[2]


def test_drafts_leave_the_text_as_it_is_and_are_counted(sinkwell):
    command = "generate --model llama --dtype f32 --file text --window 50 --max-new-tokens 12"
    _, plain, report = sinkwell(command)
    assert "drafts" not in report
    for drafts, words in [
        ("--lookup --draft-tokens 100", "accepted"),
        # A page of sink tokens and three more, each of 2 layers x 64 x 2 heads x 32 x 4 bytes.
        ("--draft mistral", "draft cache 0.1 MiB"),
        ("--draft llama --draft-tokens 1", "accepted 6 of 6 drafts (100%), 2.00 tokens per"),
    ]:
        status, out, report = sinkwell(f"{command} {drafts}")
        assert (status, out) == (0, plain)
        assert words in report


@pytest.mark.parametrize("storage", [*get_args(StorageName), "f32,f16"])
def test_every_storage_type_writes_the_same_text_with_drafts(sinkwell, storage):
    command = f"generate --model llama --dtype f32 --window 8 --storage {storage} hi"
    status, plain, _ = sinkwell(command, "--max-new-tokens=16")
    assert status == 0
    assert sinkwell(command, "--max-new-tokens=16", "--draft=mistral")[:2] == (0, plain)


def test_drafts_work_up_to_the_last_learned_position(sinkwell):
    command = "generate --model gpt2 --dtype f32 --ignore-eos --max-new-tokens"
    prompt = "a" + " a" * 239
    plain = sinkwell(f"{command} 17", prompt)[1]
    assert sinkwell(f"{command} 17 --draft gpt2", prompt)[:2] == (0, plain)
    status, out, _ = sinkwell(f"{command} 10 --lookup", prompt)
    assert (status, out) == (0, plain[: len(out) - 1] + "\n")


def test_a_model_that_ends_at_once_says_so_and_names_chat(sinkwell, tokenizer):
    model = AutoModelForCausalLM.from_pretrained("llama")
    first = model(tokenizer("hi", return_tensors="pt").input_ids).logits[0, -1].argmax()
    model.lm_head.weight.data[tokenizer.eos_token_id] = 2 * model.lm_head.weight.data[first]
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained("curt")
    tokenizer.save_pretrained("curt")
    status, out, err = sinkwell("generate hi --model curt --dtype f32 --max-new-tokens 1")
    assert (status, out) == (0, "\n")
    assert re.search("ended the text at once.* add --chat", err)
    assert "ended" not in sinkwell("generate hi --model curt --max-new-tokens 1 --ignore-eos")[2]
