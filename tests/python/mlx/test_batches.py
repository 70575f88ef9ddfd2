"""mlx-lm's continuous batching, which its server uses too."""

import copy

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.generate import BatchGenerator
from mlx_lm.models import cache as stock

from mlx_models import FAMILIES, logits, random_ids, small_model
from sinkwell.mlx import make_prompt_cache


def alone(model, text, max_size):
    """The log-probabilities at each token, from mlx-lm's caches fed one token at a time."""
    caches = [
        stock.RotatingKVCache(max_size, keep=4) if max_size and type(own) is stock.KVCache else own
        for own in type(model).make_cache(model)
    ]
    scores = mx.array(logits(model, caches, mx.array(text), 1))
    return scores - mx.logsumexp(scores, axis=-1, keepdims=True)


@pytest.mark.parametrize(("family", "max_size"), [("llama", None), ("gpt_oss", 12), ("lfm2", 12)])
def test_rows_that_come_and_go_get_what_they_would_alone(family, max_size):
    model = small_model(family, **FAMILIES[family])
    empty = make_prompt_cache(model, max_size)
    model.make_cache = lambda: copy.deepcopy(empty)
    texts = [random_ids(count).tolist() for count in (19, 1, 6, 24)]
    warm = make_prompt_cache(model)
    logits(model, warm, mx.array(texts[3][:15]), 15)

    batch = BatchGenerator(model, prefill_step_size=8, prefill_batch_size=3)
    batch.insert([*texts[:3], texts[3][15:]], [3, 6, 2, 4], caches=[None, None, None, warm])
    found, prompts = [[] for _ in texts], stock.LRUPromptCache()
    while responses := batch.next_generated():
        for each in responses:
            texts[each.uid].append(each.token)
            found[each.uid].append(each.logprobs)
            if each.finish_reason:
                prompts.insert_cache("model", texts[each.uid], each.prompt_cache)

    assert list(map(len, found)) == [3, 6, 2, 4]
    for text, rows in zip(texts, found, strict=True):
        caches, rest = prompts.fetch_nearest_cache("model", [*text, 5])
        assert rest == [5]
        (last,) = mx.array(logits(model, caches, mx.array(rest), 1))
        expected = alone(model, [*text, 5], max_size)
        np.testing.assert_allclose(mx.stack(rows), expected[-len(rows) - 2 : -2], atol=2e-5)
        np.testing.assert_allclose(last - mx.logsumexp(last), expected[-1], atol=2e-5)
