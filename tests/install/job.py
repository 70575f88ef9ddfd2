"""Streams through a ring of each storage type, with saves and loads. Prints the `info`."""

import json
import sys

import numpy as np

import sinkwell as sw

assert sw.__file__.startswith(sys.prefix)

# The relative L2 errors of docs/reference/limits.md, which are for such inputs.
ACCURACY = {"f32": 1e-5, "f16": 1e-3, "bf16": 6e-3, "int8": 2e-2, "fp8": 5e-2, "int4": 0.16}
q, k, v = np.random.default_rng(0).standard_normal((3, 300, 1, 128), np.float32)

p, j = np.ogrid[200:300, :300]
scores = q[200:, 0].astype(np.float64) @ k[:, 0].T / np.sqrt(128)
weights = np.exp(scores) * ((j <= p) & ((j < 4) | (p - j < 124)))
expected = weights @ v[:, 0] / weights.sum(axis=1, keepdims=True)

for storage, most_error in ACCURACY.items():
    layer = sw.Layer(kv_heads=1, head_dim=128, window=124, sink_tokens=4, storage=storage)
    cache = sw.Cache([layer])
    sequence = cache.new_sequence()
    for chunk in np.split(np.arange(300), 3):
        with cache.step({sequence: 100}) as step:
            out = sw.attention(step=step, layer=0, query=q[chunk], key=k[chunk], value=v[chunk])
        sequence = cache.load(sequence.to_bytes())
    error = np.linalg.norm(out[:, 0] - expected) / np.linalg.norm(expected)
    assert error < most_error, (storage, error)
print(json.dumps(sw.info()))
