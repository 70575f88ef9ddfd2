"""A stand-in for a model, in which a key depends on every token before it, and on nothing else."""

import warnings
import zlib
from contextlib import contextmanager

import numpy as np

import sinkwell as sw

FULL = sw.Layer(2, 16, storage="f16")
WINDOW = sw.Layer(2, 16, window=100, sink_tokens=4, storage="f16")
TABLE = np.random.default_rng(0).standard_normal((4099, 3, 2, 128), np.float32)


def text(length, *seeds):
    """Texts with the same first seeds have the same first parts, each of `length` tokens."""
    parts = [np.random.default_rng(seed).integers(50_000, size=length) for seed in seeds or [0]]
    return np.concatenate(parts).tolist()


def _rows(tokens):
    digests, digest = [], 0
    for token in tokens:
        digests.append(digest := zlib.crc32(token.to_bytes(8, "little", signed=True), digest))
    return np.array(digests, np.int64)


class Engine:
    def __init__(self, layers=(FULL,), *stores, cache=None, **options):
        self.layers = list(layers)
        self.cache = sw.Cache(self.layers, **(cache or {}))
        self.index = sw.PrefixIndex(self.cache, stores=stores, **options)

    def feed(self, sequence, tokens):
        """Returns the last token's output in each layer."""
        rows, outputs = _rows(tokens)[sequence.length :], []
        with self.cache.step({sequence: len(rows)}) as step:
            for i, layer in enumerate(self.layers):
                if layer is None:
                    continue
                q, k, v = TABLE[(rows + i) % len(TABLE), ..., : layer.head_dim].swapaxes(0, 1)
                new = {} if layer.shares is not None else {"key": k, "value": v}
                outputs.append(sw.attention(step=step, layer=i, query=q, **new)[-1].tobytes())
        return outputs

    def read(self, tokens, marks=(), namespace=""):
        """Checks the bits against those of computing afresh. Returns how many tokens were found."""
        sequence = self.index.lookup(tokens, namespace=namespace)
        found = sequence.length
        for mark in marks:
            self.index.mark(sequence, mark)
        assert self.feed(sequence, tokens) == afresh(self.layers, tokens)
        self.index.insert(sequence, tokens, namespace=namespace)
        sequence.free()
        return found

    def count(self, name):
        return self.index.stats()[f"store_{name}"]

    def assert_no_leak(self):
        self.index.clear()
        stats = self.index.stats()
        assert (self.cache.bytes_in_use, stats["idle_bytes"], stats["checkpoints"]) == (0, 0, 0)


def afresh(layers, tokens):
    engine = Engine(layers)
    return engine.feed(engine.cache.new_sequence(), tokens)


def fill(store, *texts, layers=(FULL,), marks=(), **options):
    engine = Engine(layers, store, **options)
    for tokens in texts:
        engine.read(tokens, marks)
    assert engine.index.flush()
    return engine


@contextmanager
def one_warning(words):
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        yield caught
    (message,) = (str(each.message) for each in caught if issubclass(each.category, RuntimeWarning))
    assert words in message


class DictStore(sw.Store):
    """As a user would write one."""

    def __init__(self):
        self.entries, self.calls = {}, []

    def has(self, keys):
        self.calls.append("has")
        self.asked = len(keys)
        return [key in self.entries for key in keys]

    def get(self, key):
        self.calls.append("get")
        return self.entries.get(key)

    def put(self, key, entry):
        self.calls.append("put")
        self.entries[key] = entry
