import functools

import pytest

from models import REAL_MODEL, small_model
from transformers import AutoTokenizer


@pytest.fixture(scope="session")
def load_tokenizer():
    """Loading one takes longer than most examples."""
    return functools.cache(AutoTokenizer.from_pretrained)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory, load_tokenizer):
    """The folder of a small random model with the real one's tokenizer and context length."""
    folder = tmp_path_factory.mktemp("stand-in")
    tokenizer = load_tokenizer(REAL_MODEL)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 8192}
    small_model(num_hidden_layers=1, **sizes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch, load_tokenizer):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", load_tokenizer)
    return tmp_path
