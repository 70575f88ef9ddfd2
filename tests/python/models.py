"""Small random models, and the real one."""

import torch

from transformers import AutoConfig, AutoModelForCausalLM

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_SIZES = {"num_key_value_heads": 2, "intermediate_size": 64, "head_dim": 16}


def small_model(model_type="llama", **settings):
    """With weights large enough that the logits depend strongly on attention."""
    sizes = {
        "vocab_size": 97,
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "initializer_range": 0.2,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": 0,
        **({} if model_type == "gpt2" else LLAMA_SIZES),
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **sizes | settings)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def random_ids(columns, rows=1):
    return torch.randint(1, 97, (rows, columns), generator=torch.Generator().manual_seed(columns))


def window_mask(tokens, sink_tokens, window):
    """The rule as an additive mask for stock attention."""
    p, j = torch.arange(tokens)[:, None], torch.arange(tokens)
    visible = (j <= p) & ((j < sink_tokens) | (p - j < window))
    return torch.where(visible, 0.0, -torch.inf)[None, None]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
