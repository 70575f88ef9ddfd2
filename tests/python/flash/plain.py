"""Attention in plain PyTorch, one sequence at a time. It shares no code with the library."""

import math

import torch

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def attend(
    q,
    k,
    v,
    dtype=torch.float64,
    *,
    qv=None,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    attention_chunk=0,
    softcap=0.0,
    alibi_slopes=None,
    sinks=None,
):
    """[tokens, heads, dim] in, with every step rounded to `dtype`. Gives (out, lse) in float64."""

    def rounded(x):
        return x.to(dtype).double()

    group = q.shape[1] // k.shape[1]
    k, v = (rounded(x).repeat_interleave(group, 1) for x in (k, v))
    if softmax_scale is None:
        softmax_scale = (q.shape[-1] + (0 if qv is None else qv.shape[-1])) ** -0.5
    scores = rounded(torch.einsum("ihd,jhd->hij", rounded(q), rounded(k * softmax_scale)))
    if qv is not None:
        more = torch.einsum("ihd,jhd->hij", rounded(rounded(qv) * softmax_scale), v)
        scores = rounded(scores + rounded(more))
    if softcap:
        scores = rounded(softcap * rounded(torch.tanh(scores / softcap)))

    p = torch.arange(len(q))[:, None] + len(k) - len(q)
    j = torch.arange(len(k))[None]
    if alibi_slopes is not None:
        scores = rounded(scores - alibi_slopes.double()[:, None, None] * (p - j).abs())
    left, right = window_size[0], 0 if causal else window_size[1]
    seen = ((left < 0) | (j >= p - left)) & ((right < 0) | (j <= p + right))
    if attention_chunk:
        seen &= p // attention_chunk == j // attention_chunk
    scores = scores.masked_fill(~seen, -math.inf)

    sink = torch.full((q.shape[1],), -math.inf) if sinks is None else sinks.detach()
    lse = torch.cat([scores, sink.double()[:, None, None].expand(-1, len(q), 1)], -1).logsumexp(-1)
    weights = rounded((scores - lse[..., None]).exp().nan_to_num(0))
    return rounded(torch.einsum("hij,jhd->ihd", weights, v)), lse.T


def rotate(x, cos, sin, positions, interleaved):
    """Each pair of channels is a complex number."""
    pairs = torch.arange(cos.shape[1])
    real, imaginary = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    x = x.double().clone()
    turn = torch.complex(cos.double(), sin.double())[positions, None]
    turned = torch.complex(x[..., real], x[..., imaginary]) * turn
    x[..., real], x[..., imaginary] = turned.real, turned.imag
    return x


def tables(rows, pairs, dtype=torch.float32):
    angles = torch.arange(rows)[:, None] * 1e4 ** (-torch.arange(pairs) / pairs)
    return {"rotary_cos": angles.cos().to(dtype), "rotary_sin": angles.sin().to(dtype)}


def assert_meets_the_rule(results, sequences, dtype):
    """flash-attn's rule: at most 2x the largest error of plain attention in the same precision, and
    1.5x its mean error. flash-attn has no float32, which is held to 1e-5.

    `results` has an (out, lse) pair, and `sequences` a (q, k, v, options), for each sequence.
    """
    exact = [attend(q, k, v, **options) for q, k, v, options in sequences]
    rough = [attend(q, k, v, dtype, **options) for q, k, v, options in sequences]
    for part in (0, 1):
        got, wanted, plain = (
            torch.cat([pair[part].double().flatten() for pair in pairs])
            for pairs in (results, exact, rough)
        )
        finite = wanted.isfinite()
        assert torch.equal(got[~finite], wanted[~finite])
        if not finite.any():
            continue
        error, allowed = (got - wanted)[finite].abs(), (plain - wanted)[finite].abs()
        if dtype == torch.float32:
            assert error.max() <= 1e-5 * max(1, wanted[finite].abs().max())
        else:
            assert error.max() <= 2 * allowed.max() + 1e-5
            if part == 0:
                assert error.mean() <= 1.5 * allowed.mean()


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def offsets(lengths):
    return ints([0, *lengths]).cumsum(0).int()


def bits(tensor):
    return tensor.detach().view({1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.itemsize])


def same_bits(a, b):
    return a.shape == b.shape and a.dtype == b.dtype and torch.equal(bits(a), bits(b))
