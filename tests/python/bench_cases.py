"""Small workloads for the benchmark's contenders, and their results by the float64 reference."""

from dataclasses import replace

import numpy as np

from reference import attend_row
from sinkwell.bench.inputs import Inputs
from sinkwell.bench.storage import Storage
from sinkwell.bench.workloads import Workload

F32 = Storage.of("f32")
DECODE = Workload("decode", 4, 2, 64, queries=1, keys=(150,), cold=True)
WORKLOADS = [
    DECODE,
    replace(DECODE, name="verify", queries=8),
    replace(DECODE, name="prefill", queries=70, cold=False),
    replace(DECODE, name="decode-window", window=5, sinks=True, layers=2, cold=False),
    replace(DECODE, name="prefill-window", queries=70, window=6, cold=False),
    replace(DECODE, name="batch", keys=(2, 65, 130, 64)),
    Workload("mqa", 64, 1, 96, queries=1, keys=(70,), values_in_keys=64),
]
TREE = replace(DECODE, name="tree", queries=5, parents=(-1, 0, 0, 1, 2), accepted=(0, 2, 4))
ERRORS = {32: 1e-5, 16: 1e-2, 8: 5e-2, 4: 0.25}


def small(work):
    """A cold workload gets two or more copies at any width."""
    return Inputs(work, max(work.keys), cold_bytes=300_000)


def expected(given):
    work, rows = given.work, []
    for sequence, keys in enumerate(work.keys):
        past = np.arange(keys - work.queries) % len(given.past_key)
        parents = work.parents or range(-1, work.queries - 1)
        for node in range(work.queries):
            path = [node]
            while parents[path[0]] >= 0:
                path.insert(0, parents[path[0]])
            new = sequence * work.queries + np.array(path)
            k = np.concatenate([given.past_key[past], given.key[new]])
            v = np.concatenate([given.past_value[past], given.value[new]])
            q = np.broadcast_to(given.query[new[-1]], (len(k), work.heads, work.head_dim))
            rows.append(attend_row(work.layer(F32), q, k, v, len(k) - 1, sinks=given.sinks)[0])
    return np.stack(rows)


def check(runner, given, bits):
    """Also on other copies of the cache, and when a copy's turn comes again."""
    want = expected(given)
    for calls in (1, 1, 17):
        for _ in range(calls):
            runner.call()
        assert runner.output().shape == want.shape
        assert np.linalg.norm(runner.output() - want) / np.linalg.norm(want) < ERRORS[bits]


def by_name(value):
    return getattr(value, "name", str(value))
