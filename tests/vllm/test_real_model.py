"""The real model's tokens against transformers', offline and through `vllm serve`."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import openai
import pytest
import torch
from vllm import SamplingParams

from transformers import (
    AutoModelForCausalLM,
    AutoModelForSpeechSeq2Seq,
    AutoProcessor,
    AutoTokenizer,
)
from vllm_calls import relative_error, requests

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS = 16
ANSWER = 16


@pytest.fixture(scope="module")
def cases():
    """Prompts of 20 to 230 tokens, of which the longer share a block, and what should follow."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    texts = [tokenizer(" ".join(topics[name].split()[:300])).input_ids for name in sorted(topics)]
    shared, *own = [text for text in texts if len(text) > 200]
    prompts = [shared[: 14 * i] + own[i][:20] for i in range(CLIENTS)]
    answers = [
        model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=ANSWER)[0, len(ids) :]
        for ids in prompts
    ]
    return prompts, [each.tolist() for each in answers]


def test_offline_the_tokens_are_those_of_transformers(cases, start, watched):
    prompts, answers = (each[::5] for each in cases)
    settings = SamplingParams(temperature=0, max_tokens=ANSWER)

    results = start(MODEL).generate([{"prompt_token_ids": ids} for ids in prompts], settings)

    assert [list(each.outputs[0].token_ids) for each in results] == answers
    assert all(layer["packed"] for _, layer, _ in watched())


def test_whisper_has_the_probabilities_of_transformers(start):
    name, sound = "openai/whisper-tiny", torch.arange(16000.0).mul(0.1).sin().numpy()
    opening = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    prompt = {"prompt": opening, "multi_modal_data": {"audio": (sound, 16000)}}
    engine = start(name, max_model_len=448, max_num_batched_tokens=2048)

    (result,) = engine.generate(prompt, SamplingParams(temperature=0, max_tokens=4, logprobs=0))

    output, processor = result.outputs[0], AutoProcessor.from_pretrained(name)
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
    ids = torch.tensor([[*result.prompt_token_ids, *output.token_ids[:-1]]])
    logits = AutoModelForSpeechSeq2Seq.from_pretrained(name)(features, decoder_input_ids=ids).logits
    best = logits[0, -len(output.token_ids) :].log_softmax(-1).max(-1)
    assert list(output.token_ids) == best.indices.tolist()
    assert output.cumulative_logprob == pytest.approx(best.values.sum().item(), abs=1e-3)


@pytest.fixture
def client(watched, monkeypatch):
    monkeypatch.delenv("VLLM_ENABLE_V1_MULTIPROCESSING")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"""--host 127.0.0.1 --port {port} --dtype float32 --enforce-eager --max-model-len 512
        --max-num-batched-tokens 256 --max-num-seqs {CLIENTS} --kv-cache-memory-bytes {2**29}"""
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, *flags.split()]
    with subprocess.Popen(command) as server:
        try:
            while not is_up(client):
                assert server.poll() is None
                time.sleep(1)
            yield client
        finally:
            server.terminate()


def is_up(client):
    try:
        client.models.list()
    except openai.APIConnectionError:
        return False
    return True


def test_16_clients_get_those_tokens_and_attention_has_the_bits_that_it_has_alone(
    cases, client, watched
):
    prompts, answers = cases
    warm_up = len(watched())

    def ask(ids):
        reply = client.completions.create(
            model=MODEL,
            prompt=ids,
            temperature=0,
            max_tokens=ANSWER,
            extra_body={"return_token_ids": True},
        )
        return reply.choices[0].token_ids

    with ThreadPoolExecutor(CLIENTS) as clients:
        assert list(clients.map(ask, prompts)) == answers

    calls = watched()[warm_up:]
    steps = [torch.tensor(call["offsets"]).diff() for _, _, call in calls if "offsets" in call]
    assert max(map(len, steps)) == CLIENTS
    assert any(counts.min() == 1 < counts.max() for counts in steps), "no step was mixed"
    for each in requests(calls):
        assert torch.equal(each.out, each.alone())
        assert relative_error(each.out, each.expected()) < 1e-5
