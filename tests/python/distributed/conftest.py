import pytest

from models import small_model, tokenizer_of

# Only the last two of its six layers have a window, so the ranks can rewind unequally far.
MIXED = {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 4}


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """Small models of six layers, each in a folder of its name."""
    folder = tmp_path_factory.mktemp("split")

    def save(name, model_type, size="1GB", **settings):
        model = small_model(model_type, num_hidden_layers=6, **settings)
        model.save_pretrained(folder / name, max_shard_size=size)
        return model

    for model_type in ("mistral", "qwen3", "gpt2"):
        save(model_type, model_type)
    save("qwen2", "qwen2", **MIXED)
    save("tied", "llama", size="50KB", tie_word_embeddings=True)
    save("other_rope", "llama", rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    llama = save("llama", "llama")
    llama.model.layers[3].mlp.up_proj.weight.data *= 1.01
    llama.save_pretrained(folder / "tuned")

    tokenizer = tokenizer_of()
    save("worded", "llama", vocab_size=len(tokenizer))
    tokenizer.save_pretrained(folder / "worded")
    return folder
