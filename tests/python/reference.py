"""Attention in float64, from its definition. It shares no code with the library."""

import numpy as np


def sees(layer, p, j):
    if layer.chunk:
        near = p // layer.chunk == j // layer.chunk
    else:
        near = layer.window is None or p - j < layer.window
    return j <= p and (j < layer.sink_tokens or near)


def rotate(rope, x, positions):
    """x is [tokens, heads, dim]. Each pair of channels is a complex number."""
    if rope is None:
        return x
    if rope.frequencies:
        frequencies = np.array(rope.frequencies)
    else:
        dims = rope.dims or x.shape[-1]
        frequencies = (rope.theta or 1e4) ** (-np.arange(0, dims, 2) / dims)
    pairs = np.arange(len(frequencies))
    real, imaginary = (
        (2 * pairs, 2 * pairs + 1) if rope.interleaved else (pairs, pairs + len(pairs))
    )
    turn = rope.magnitude * np.exp(1j * np.outer(positions, frequencies))[:, None]
    turned = (x[..., real] + 1j * x[..., imaginary]) * turn
    x = x.copy()
    x[..., real], x[..., imaginary] = turned.real, turned.imag
    return x


def attend_row(layer, q, k, v, p, scale=None, softcap=None, sinks=None, alibi_slopes=None):
    """The output and lse of position p. Streaming numbers the visible keys 0, 1, 2, ..."""
    visible = np.array([j for j in range(p + 1) if sees(layer, p, j)])
    places = np.arange(len(visible)) if layer.streaming else visible
    group = q.shape[1] // k.shape[1]
    query = rotate(layer.rope, q[p : p + 1].astype(float), places[-1:])[0]
    keys = rotate(layer.rope, k[visible].astype(float), places).repeat(group, 1)
    logits = np.einsum("hd,jhd->hj", query, keys)
    logits *= layer.head_dim**-0.5 if scale is None else scale
    if softcap:
        logits = softcap * np.tanh(logits / softcap)
    if alibi_slopes is not None:
        logits -= np.outer(alibi_slopes, places[-1] - places)
    lse = np.logaddexp.reduce(logits, 1)
    if sinks is not None:
        lse = np.logaddexp(lse, sinks)
    weights = np.exp(logits - lse[:, None])
    return np.einsum("hj,jhd->hd", weights, v[visible].astype(float).repeat(group, 1)), lse
