"""Every option, drawn at random, against plain PyTorch. Whatever must not be read is NaN."""

import math
import random

import pytest
import torch

from flash.plain import FP8, assert_meets_the_rule, ints, offsets, rotate, same_bits, tables
from sinkwell.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

SIZES = [(1, 1), (16, 16), (32, 32), (64, 64), (72, 72), (80, 80), (100, 100), (192, 128), (16, 48)]
HEADS = [(1, 1), (4, 4), (4, 2), (6, 1), (7, 1), (9, 3)]


class Draw(random.Random):
    """The options that all three functions share."""

    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.batch = self.randint(1, 4)
        self.heads, self.kv_heads = self.choice(HEADS)
        self.dim, self.value_dim = self.choice(SIZES)
        self.dtype = self.choice([torch.float32, torch.float16, torch.bfloat16])
        self.stored = self.choice(FP8) if self.chance(0.3) else self.dtype
        self.q_dtype = self.dtype
        if self.stored in FP8 and self.chance():
            self.q_dtype, self.dtype = self.stored, torch.bfloat16
        self.has_qv = self.chance(0.25)

        self.rule = {"causal": self.chance()}
        if self.chance():
            self.rule["window_size"] = tuple(self.choice([-1, 0, 3, 17, 70]) for _ in "lr")
        for name, values in {
            "attention_chunk": [1, 7, 64],
            "softcap": [1.0, 30.0],
            "softmax_scale": [0.05, 0.2],
            "sinks": [torch.randn(self.heads), torch.randn(self.heads).bfloat16()],
        }.items():
            if self.chance(0.3):
                self.rule[name] = self.choice(values)
        self.factors = {}
        if self.chance(0.3):
            shape = self.choice([(self.heads,), (self.batch, self.heads)])
            self.factors["alibi_slopes"] = 0.3 * torch.rand(shape)
        for name in ("q_descale", "k_descale", "v_descale"):
            if self.chance(0.7 if self.stored in FP8 else 0.1):
                shape = self.choice([(), (1,), (self.batch, self.kv_heads)])
                self.factors[name] = 0.5 + torch.rand(shape)

    def chance(self, probability=0.5):
        return self.random() < probability

    def lengths(self, choices, equal=False):
        if equal:
            return [self.choice(choices)] * self.batch
        return [self.choice(choices) for _ in range(self.batch)]

    def blank(self, shape, dtype):
        """NaNs, with the axes in any order in memory, and perhaps with gaps."""
        order = list(range(len(shape)))
        if self.chance():
            self.shuffle(order)
        gap = self.choice([0, 0, 3])
        memory = torch.full([shape[axis] + gap for axis in order], math.nan).to(dtype)
        return memory.permute([order.index(axis) for axis in range(len(shape))])[
            tuple(slice(size) for size in shape)
        ]

    def tokens(self, lengths, ragged, heads, dim, dtype):
        shape = (sum(lengths), heads, dim) if ragged else (self.batch, lengths[0], heads, dim)
        return self.blank(shape, dtype).copy_(torch.randn(shape))

    def queries(self, lengths, ragged):
        given = {"q": self.tokens(lengths, ragged, self.heads, self.dim, self.q_dtype)}
        if self.has_qv:
            given["qv"] = self.tokens(lengths, ragged, self.heads, self.value_dim, self.q_dtype)
        if ragged:
            given["cu_seqlens_q"] = offsets(lengths)
        if self.chance(0.3):
            given["out"] = self.blank((*given["q"].shape[:-1], self.value_dim), self.dtype)
        return given

    def factor(self, name, index, heads):
        factors = self.factors.get(name, torch.ones(())).double()
        factors = factors.expand(self.batch, self.kv_heads)[index]
        return factors.repeat_interleave(heads // self.kv_heads)[:, None]

    def sequence(self, index, q, qv, k, v):
        """What the reference takes: real values, and this sequence's options."""
        options = dict(self.rule)
        q_descale = self.factor("q_descale", index, self.heads)
        if qv is not None:
            options["qv"] = qv.double() * q_descale
        if "alibi_slopes" in self.factors:
            options["alibi_slopes"] = self.factors["alibi_slopes"].expand(self.batch, -1)[index]
        k = k.double() * self.factor("k_descale", index, self.kv_heads)
        v = v.double() * self.factor("v_descale", index, self.kv_heads)
        return q.double() * q_descale, k, v, options

    def call(self, function, given):
        options = {**self.rule, **self.factors}
        if "sinks" in options and self.chance():
            options["s_aux"] = options.pop("sinks")
        if "window_size" in options and self.chance(0.3):
            options["window_size"] = torch.tensor(options["window_size"])
        out, lse = function(**given, **options, return_softmax_lse=True)
        assert out is given.get("out", out)
        assert (out.dtype, lse.dtype) == (self.dtype, torch.float32)
        assert out.shape == (*given["q"].shape[:-1], self.value_dim)
        return out, lse.transpose(-1, -2)


def split(tensor, lengths):
    if tensor is None:
        return [None] * len(lengths)
    return tensor.split(lengths) if tensor.ndim == 3 else tensor.unbind()


def results(out, lse, lengths):
    lse = lse.split(lengths) if lse.ndim == 2 else lse.unbind()
    return list(zip(split(out, lengths), lse, strict=True))


class Cache:
    """A dense or paged cache in which only tokens `starts[i]` to `ends[i]` of `rows[i]` exist."""

    def __init__(self, draw, rows, starts, ends, paged):
        count = max(rows) + 1
        self.size = draw.choice([1, 3, 16, 64, 256]) if paged else max(ends) + draw.randint(1, 9)
        self.rows, self.table = rows, None
        if paged:
            self.table = torch.full((count, max(ends) // self.size + 2), draw.choice([-1, 10**6]))
            self.table = self.table.to(draw.choice([torch.int32, torch.int64]))
            count = self.table.numel()
            free = draw.sample(range(count), count)
            for row, start, end in zip(rows, starts, ends, strict=True):
                for column in {token // self.size for token in range(start, end)}:
                    self.table[row, column] = free.pop()
        self.k = draw.blank((count, self.size, draw.kv_heads, draw.dim), draw.stored)
        self.v = draw.blank((count, self.size, draw.kv_heads, draw.value_dim), draw.stored)

    def where(self, index, start, end):
        tokens = torch.arange(start, end)
        if self.table is None:
            return torch.full_like(tokens, self.rows[index]), tokens
        return self.table[self.rows[index], tokens // self.size].long(), tokens % self.size

    def fill(self, index, start, end):
        for tensor in (self.k, self.v):
            tokens = torch.randn(end - start, *tensor.shape[2:])
            tensor[self.where(index, start, end)] = tokens.to(tensor.dtype)

    def read(self, index, start, end):
        return self.k[self.where(index, start, end)], self.v[self.where(index, start, end)]


@pytest.mark.parametrize("seed", range(300))
def test_with_kvcache(seed):
    draw = Draw(seed)
    ragged, appends, ragged_new, paged = (draw.chance(p) for p in (0.5, 0.65, 0.5, 0.5))
    queries = draw.lengths([1, 1, 2, 5, 33] + [0] * ragged, equal=not ragged)
    added = draw.lengths([0, 1, 1, 5, 40] if appends else [0], equal=not ragged_new)
    pads = draw.lengths([0, 3, 70] if draw.chance(0.3) else [0])
    held = draw.lengths([0, 1, 15, 64, 130, 200], equal=draw.chance(0.3))
    lengths = [pad + count for pad, count in zip(pads, held, strict=True)]
    ends = [length + count for length, count in zip(lengths, added, strict=True)]
    given = draw.queries(queries, ragged)

    rows = list(range(draw.batch))
    if draw.chance(0.4):
        rows = draw.sample(range(draw.batch + 2), draw.batch)
        given["cache_batch_idx"] = ints(rows)
    cache = Cache(draw, rows, pads, ends, paged)
    for i in range(draw.batch):
        cache.fill(i, pads[i], lengths[i])
    given |= {"k_cache": cache.k, "v_cache": cache.v}
    given["cache_seqlens"] = lengths[0] if len(set(lengths)) == 1 else ints(lengths)
    given[draw.choice(["page_table", "block_table"])] = cache.table
    if any(pads):
        given["cache_leftpad"] = ints(pads)
    bases, rotary = lengths, None
    if appends:
        new_dtype = draw.choice([draw.stored, draw.q_dtype])
        given["k"] = draw.tokens(added, ragged_new, draw.kv_heads, draw.dim, new_dtype)
        given["v"] = draw.tokens(added, ragged_new, draw.kv_heads, draw.value_dim, new_dtype)
        given["cu_seqlens_k_new"] = offsets(added) if ragged_new else None
        if draw.dim > 1 and draw.chance():
            rotary = tables(320, draw.choice([draw.dim // 2, 4]), draw.dtype)
            given |= rotary | {"rotary_interleaved": draw.chance()}
            if draw.chance(0.4):
                bases = draw.lengths(range(200))
                given["rotary_seqlens"] = ints(bases)

    def rotated(x, positions):
        if rotary is None:
            return x.double()
        return rotate(x, *rotary.values(), positions, given["rotary_interleaved"])

    before = cache.k.clone(), cache.v.clone()
    out, lse = draw.call(flash_attn_with_kvcache, given)

    ordered = (
        draw.rule["causal"]
        or draw.rule.get("window_size", (-1, -1)) != (-1, -1)
        or "attention_chunk" in draw.rule
    )
    sequences = []
    for i in range(draw.batch):
        if appends:
            k, v = split(given["k"], added)[i], split(given["v"], added)[i].double()
            k = rotated(k, bases[i] + torch.arange(added[i]))
            converts = new_dtype != draw.stored
            if converts:
                k = k / draw.factor("k_descale", i, draw.kv_heads)
                v = v / draw.factor("v_descale", i, draw.kv_heads)
            half_step = torch.finfo(draw.stored).eps / 2
            slack = (half_step * torch.finfo(draw.stored).tiny + 2e-6) * bool(converts or rotary)
            for old, stored, wanted in zip(
                before, cache.read(i, lengths[i], ends[i]), (k, v), strict=True
            ):
                rtol = half_step if slack else 0
                torch.testing.assert_close(stored.double(), wanted, rtol=rtol, atol=slack)
                old[cache.where(i, lengths[i], ends[i])] = stored
        q = rotated(split(given["q"], queries)[i], bases[i] + ordered * torch.arange(queries[i]))
        qv = split(given.get("qv"), queries)[i]
        sequences.append(draw.sequence(i, q, qv, *cache.read(i, pads[i], ends[i])))
    assert same_bits(cache.k, before[0])
    assert same_bits(cache.v, before[1])
    assert_meets_the_rule(results(out, lse, queries), sequences, draw.dtype)


@pytest.mark.parametrize("seed", range(1000, 1150))
def test_varlen(seed):
    draw = Draw(seed)
    ragged, layout = draw.chance(0.8), draw.choice(["ragged", "ragged", "dense", "paged"])
    rows = draw.lengths([1, 2, 7, 40, 90] + [0] * ragged, equal=not ragged)
    room = draw.lengths([0, 1, 7, 65, 150], equal=layout == "dense")
    given = draw.queries(rows, ragged)
    queries, keys = rows, room
    if draw.chance(0.4):
        queries = [draw.randint(0, count) for count in rows]
        given["seqused_q"] = ints(queries)
    if draw.chance(0.4):
        keys = [draw.randint(0, count) for count in room]
        given["seqused_k"] = ints(keys)

    if layout == "paged":
        cache = Cache(draw, range(draw.batch), [0] * draw.batch, keys, paged=True)
        for i in range(draw.batch):
            cache.fill(i, 0, keys[i])
        given |= {"k": cache.k, "v": cache.v}
        given[draw.choice(["page_table", "block_table"])] = cache.table
        given["cu_seqlens_k"] = None if "seqused_k" in given else offsets(keys)
        live = [cache.read(i, 0, keys[i]) for i in range(draw.batch)]
    else:
        for name, dim in (("k", draw.dim), ("v", draw.value_dim)):
            given[name] = draw.tokens(room, layout == "ragged", draw.kv_heads, dim, draw.stored)
            for tokens, count in zip(split(given[name], room), keys, strict=True):
                tokens[count:] = math.nan
        given["cu_seqlens_k"] = offsets(room) if layout == "ragged" else None
        live = [[split(given[n], room)[i][: keys[i]] for n in "kv"] for i in range(draw.batch)]

    out, lse = draw.call(flash_attn_varlen_func, given)

    used, sequences = [], []
    for i, (rows_out, rows_lse) in enumerate(results(out, lse, rows)):
        unused = rows_out[queries[i] :]
        assert unused.isnan().all() if "out" in given else (unused == 0).all()
        used.append((rows_out[: queries[i]], rows_lse[: queries[i]]))
        q, qv = (split(given.get(name), rows)[i] for name in ("q", "qv"))
        qv = None if qv is None else qv[: queries[i]]
        sequences.append(draw.sequence(i, q[: queries[i]], qv, *live[i]))
    assert_meets_the_rule(used, sequences, draw.dtype)


@pytest.mark.parametrize("seed", range(2000, 2050))
def test_dense(seed):
    draw = Draw(seed)
    queries, keys = (draw.lengths([1, 3, 64, 131], equal=True) for _ in "qk")
    given = draw.queries(queries, ragged=False)
    given["k"] = draw.tokens(keys, False, draw.kv_heads, draw.dim, draw.stored)
    given["v"] = draw.tokens(keys, False, draw.kv_heads, draw.value_dim, draw.stored)
    out, lse = draw.call(flash_attn_func, given)
    qv = split(given.get("qv"), queries)
    sequences = [
        draw.sequence(i, given["q"][i], qv[i], given["k"][i], given["v"][i])
        for i in range(draw.batch)
    ]
    assert_meets_the_rule(results(out, lse, queries), sequences, draw.dtype)
