from pydoc_data.topics import topics

import pytest
import torch

from models import REAL_MODEL, window_mask
from sinkwell.transformers import SinkwellCache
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
    found = model.generate(**call, past_key_values=SinkwellCache(model, storage="f32"))
    assert torch.equal(found, model.generate(**call))


def losses(model, ids, **call):
    logits = model(ids[:, :-1], **call).logits[0]
    return torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none")


def test_sink_tokens_keep_the_loss_down_in_flat_memory(smollm):
    model, ids = smollm[0], smollm[1][:, :1025]
    caches = [SinkwellCache(model, sink_tokens=n, window=128 - n) for n in (4, 0)]
    with_sinks, without = (losses(model, ids, past_key_values=cache) for cache in caches)
    assert without[256:].mean() > with_sinks[256:].mean() + 0.5
    # 30 layers x 3 heads x 128 channels x 4 bytes, for 128 + 64 tokens and three pages of rounding.
    assert caches[0].bytes_in_use <= 30 * 3 * 128 * 4 * (128 + 64 + 3 * 64)

    # Without sink tokens streaming changes no distance, so stock attention under a mask is exact.
    stock = losses(model, ids, attention_mask=window_mask(1024, 0, 128))
    torch.testing.assert_close(without, stock, atol=1e-2, rtol=0)
