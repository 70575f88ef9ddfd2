"""Tiny models for a GPU. A test that imports this is skipped without a transformers that works."""

import copy

import pytest
import torch

try:
    from sinkwell.transformers import SinkwellCache
except ImportError as error:
    pytest.skip(str(error), allow_module_level=True)

from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

from models import family_model
from transformers import PreTrainedTokenizerFast

SIZES = {
    "gpt2": {"num_attention_heads": 1, "hidden_size": 64},
    "deepseek_v3": {"num_attention_heads": 2, "num_key_value_heads": 2},
}
USUAL = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
# The models are float32 with logits of about 1.5, and their keys are stored as float16.
TOLERANCE = 2e-2
GREEDY = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}


def tiny_model(model_type="llama", **settings):
    """On the CPU, with eager attention: the reference."""
    return family_model(model_type, **SIZES.get(model_type, USUAL) | settings)


def save_with_words(model, folder):
    """With a tokenizer whose words are the numbers of the tokens."""
    words = Tokenizer(WordLevel({str(id_): id_ for id_ in range(model.config.vocab_size)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = (
        "{% for m in messages %}{{ 1 if m.role == 'user' else 2 }} {{ m.content }} 3 {% endfor %}"
        "{% if add_generation_prompt %}2 {% endif %}"
    )
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def on(device, model):
    return copy.deepcopy(model).to(device)


def new_cache(model, **options):
    return SinkwellCache(model, **{"storage": "f16"} | options)


def assert_close(found, expected):
    torch.testing.assert_close(found.cpu(), expected.cpu(), atol=TOLERANCE, rtol=0)


def stock_logits(reference, text, mask=None):
    """Those after each token of the text. `mask` covers its beginning."""
    text = text.cpu()
    whole = torch.ones_like(text)
    if mask is not None:
        whole[:, : mask.shape[1]] = mask.cpu()
    positions = (whole.cumsum(1) - 1).clamp(min=0)
    return reference(text, attention_mask=whole, position_ids=positions).logits


def assert_generated_by(reference, output, mask=None):
    """On the text that was written, so that two nearly equal logits cannot part the two."""
    found = torch.stack(output.logits, 1)
    expected = stock_logits(reference, output.sequences[:, :-1], mask)
    assert_close(found, expected[:, -found.shape[1] :])


def left_padded(ids, *padding):
    return (torch.arange(ids.shape[1]) >= torch.tensor(padding)[:, None]).long()
