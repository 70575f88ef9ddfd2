from pydoc_data.topics import topics

import pytest
import torch

from models import REAL_MODEL, window_mask
from sinkwell.transformers import SinkwellAssistant, SinkwellCache
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(name):
    ids = AutoTokenizer.from_pretrained(name)(
        topics["types"][:12000], return_tensors="pt"
    ).input_ids
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), ids


@pytest.fixture(scope="module")
def smollm():
    return load(REAL_MODEL)


@pytest.mark.parametrize("name", [REAL_MODEL, "distilbert/distilgpt2"])
def test_greedy_text_equals_stock(name):
    model, ids = load(name)
    call = {"input_ids": ids[:, :700], "max_new_tokens": 64, "min_new_tokens": 64}
    found = model.generate(**call, cache=SinkwellCache(model, storage="f32"))
    assert torch.equal(found, model.generate(**call))


def test_speculation_gives_plain_greedy_text_past_the_window_in_two_turns(smollm):
    model, text = smollm
    ids = torch.cat([text[:, :100], text[:, 60:80]], 1)
    plain, cache = (SinkwellCache(model, window=60) for _ in range(2))
    # With a narrower window than its own, the model is a draft model that is sometimes wrong.
    assistant = SinkwellAssistant(model, window=12)
    for mode in ({"prompt_lookup_num_tokens": 6}, {"assistant_model": assistant}):
        call = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 12, "min_new_tokens": 12}
        found = model.generate(ids, cache=cache, **call, **mode)
        assert torch.equal(found, model.generate(ids, cache=plain, **call))
        ids = torch.cat([found, text[:, 200:210]], 1)


def losses(model, ids, **call):
    logits = model(ids[:, :-1], **call).logits[0]
    return torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none")


def test_sink_tokens_keep_the_loss_down_in_flat_memory(smollm):
    model, ids = smollm[0], smollm[1][:, :1025]
    caches = [SinkwellCache(model, sink_tokens=n, window=128 - n) for n in (4, 0)]
    with_sinks, without = (losses(model, ids, cache=cache) for cache in caches)
    assert without[256:].mean() > with_sinks[256:].mean() + 0.5
    # 30 layers x 3 heads x 128 channels x 4 bytes, for 128 + 64 tokens and three pages of rounding.
    assert caches[0].bytes_in_use <= 30 * 3 * 128 * 4 * (128 + 64 + 3 * 64)

    # Without sink tokens streaming changes no distance, so stock attention under a mask is exact.
    stock = losses(model, ids, attention_mask=window_mask(1024, 0, 128))
    torch.testing.assert_close(without, stock, atol=1e-2, rtol=0)
