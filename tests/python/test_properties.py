"""Random layers and call orders through the Python interface. The C++ tests go further."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import sinkwell as sw
from driver import attend, random_qkv
from reference import attend_row, sees

ACCURACY = {"f32": 1e-5, "f16": 1e-3, "bf16": 6e-3}
HEADS = 6
SEEDED = settings(derandomize=True, deadline=None, max_examples=80, database=None)

ropes = st.one_of(
    st.builds(
        sw.Rope,
        theta=st.sampled_from([None, 500.0]),
        dims=st.sampled_from([None, 2, 10]),
        interleaved=st.booleans(),
    ),
    st.builds(
        sw.Rope,
        frequencies=st.lists(st.floats(0, 4), min_size=1, max_size=8),
        magnitude=st.floats(0.5, 1.2),
    ),
)
reach = st.integers(1, 150)
rules = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"window": reach, "streaming": st.booleans()}),
    st.fixed_dictionaries({"chunk": reach}),
)
layers = rules.flatmap(
    lambda rule: st.builds(
        sw.Layer,
        kv_heads=st.sampled_from([1, 2, 6]),
        head_dim=st.sampled_from([16, 40]),
        sink_tokens=st.sampled_from([0, 1, 4, 70]),
        storage=st.sampled_from(list(ACCURACY)),
        rope=st.none() | ropes,
        **{name: st.just(value) for name, value in rule.items()},
    )
)
options = st.fixed_dictionaries(
    {},
    optional={
        "scale": st.floats(0, 0.2),
        "softcap": st.floats(0.5, 50),
        "sinks": st.lists(st.floats(-3, 3), min_size=HEADS, max_size=HEADS),
        "alibi_slopes": st.lists(st.floats(0, 0.5), min_size=HEADS, max_size=HEADS),
    },
)


@SEEDED
@given(layers, options, st.integers(20, 300))
def test_output_and_lse_match_float64(layer, options, tokens):
    q, k, v = random_qkv(tokens, HEADS, layer.kv_heads, layer.head_dim, seed=tokens)
    out, lse = attend(q, k, v, layer, return_lse=True, **options)
    rows = range(tokens - 1, -1, -(tokens // 20))
    expected = [attend_row(layer, q, k, v, p, **options) for p in rows]
    for found, wanted in zip((out, lse), zip(*expected, strict=True), strict=True):
        # With a window of 1 the lse is the one score, which a tiny scale takes below float32.
        size = max(np.linalg.norm(wanted), 1e-20)
        assert np.linalg.norm(found[rows] - wanted) / size < ACCURACY[layer.storage]


@SEEDED
@given(layers, options, st.lists(st.tuples(st.integers(0, 90), st.integers(0, 5)), min_size=1))
def test_bits_do_not_depend_on_how_tokens_arrive(layer, options, steps):
    q, k, v = random_qkv(sum(n for n, _ in steps), HEADS, layer.kv_heads, layer.head_dim)
    sw.set_threads(1)
    expected = attend(q, k, v, layer, **options)

    cache = sw.Cache([layer], rewind=5)
    sequence = cache.new_sequence()
    for count, drafts in steps:
        sw.set_threads(1 + count % 3)
        start, twin, sequence = sequence.length, sequence, sequence.fork()
        # The twin writes NaN after the shared history, and the sequence's own drafts are NaN too.
        padding = ((3, drafts), (0, 0), (0, 0))
        query, key, value = (
            np.pad(x[start : start + count], padding, constant_values=np.nan) for x in (q, k, v)
        )
        with cache.step({twin: 3, sequence: count + drafts}) as step:
            out = sw.attention(step=step, layer=0, query=query, key=key, value=value, **options)
        sequence.rewind(drafts)
        assert out[3 : 3 + count].tobytes() == expected[start : start + count].tobytes()


@SEEDED
@given(layers, st.lists(st.integers(0, 400)), st.lists(st.integers(0, 400)))
def test_mask_is_the_rule(layer, queries, keys):
    expected = [[sees(layer, p, j) for j in keys] for p in queries]
    assert sw.mask(layer, queries, keys).tolist() == expected
