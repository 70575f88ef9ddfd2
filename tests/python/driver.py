"""Short ways for tests to put tokens through a cache."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import sinkwell as sw


def random_qkv(tokens=20, heads=4, kv_heads=2, dim=24, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((tokens, n, dim), np.float32) for n in (heads, kv_heads, kv_heads)]


def attend(q, k, v, layer=None, **options):
    """One step through a new cache."""
    cache = sw.Cache([layer or sw.Layer(k.shape[1], k.shape[2], storage="f32")])
    with cache.step({cache.new_sequence(): len(q)}) as step:
        return sw.attention(step=step, layer=0, query=q, key=k, value=v, **options)


def python(code, **environment):
    """What `code` prints in a new interpreter, which can import this module."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "SINKWELL_"))}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), inherited.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**inherited, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
