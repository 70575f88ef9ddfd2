"""What docs/reference/limits.md says that an outlier among a key's channels costs."""

import re
from pathlib import Path

import numpy as np
import pytest

import sinkwell as sw
from driver import attend, random_qkv

PAGE = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
SIZES, _, _, *ROWS = (
    re.split(r"\s*\|\s*", line)[1:-1]
    for line in re.search(r"\| head size .*?\n\n", PAGE, re.DOTALL)[0].strip().splitlines()
)
ELSEWHERE = "on other" if sw.info()["isa"] in ("avx2", "avx512") else "on `avx2`"
ROWS = [row for row in ROWS if ELSEWHERE not in row[0]]


def error_with_an_outlier(storage, dim, seed):
    q, k, v = random_qkv(512, heads=1, kv_heads=1, dim=dim, seed=seed)
    scores = q[-64:, 0].astype(np.float64) @ k[:, 0].T / np.sqrt(dim)
    weights = np.exp(scores) * np.tri(64, 512, 448)
    expected = weights @ v[:, 0] / weights.sum(1, keepdims=True)
    k[..., 5 * seed % dim] += 100  # the same for every key, so the softmax does not change
    found = attend(q, k, v, sw.Layer(1, dim, storage=storage))[-64:, 0]
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_the_error_at_each_head_size_is_near_the_figure_on_the_page(row):
    names = row[0].split("`")[1].split(",")
    for dim, figure in zip(map(int, SIZES[1:]), map(float, row[1:]), strict=True):
        errors = [error_with_an_outlier((names[0], names[-1]), dim, seed) for seed in range(4)]
        assert figure / 2 < max(errors) < figure, dim
