import ast
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import sinkwell as sw
import sinkwell.paged
from flash.plain import FP8, attend, ints, offsets, same_bits
from sinkwell.paged import KVCache, KVScales, Seqlen, attention, get_kv_scales, paged_attention

UNSCALED = KVScales(torch.tensor(1.0), torch.tensor(1.0))
SCALED = KVScales(torch.tensor(0.3), torch.tensor(1.7))
MAPPING = ints([0, 0, 0, 1, 1, 1])


class Layer:
    """Calls the interface as a TGI model does, for two sequences of up to 300 tokens."""

    def __init__(self, dtype=torch.float32, scales=UNSCALED, block_size=16, **cache_options):
        blocks = math.ceil(300 / block_size)
        self.cache = KVCache(
            num_blocks=2 * blocks,
            num_heads=2,
            head_size=24,
            dtype=dtype,
            device=torch.device("cpu"),
            block_size=block_size,
            **cache_options,
        )
        self.cache.key.fill_(math.nan)
        self.cache.value.fill_(math.nan)
        self.scales, self.lengths = scales, [0, 0]
        self.tables = torch.randperm(2 * blocks).int().reshape(2, blocks)

    def store(self, sequences, counts):
        """Stores each sequence's next tokens, and gives the arguments of `attention`."""
        size, slots, new = self.cache.block_size, [], []
        for row, start, count, tokens in zip(
            self.tables, self.lengths, counts, sequences, strict=True
        ):
            slots += [row[p // size] * size + p % size for p in range(start, start + count)]
            new.append(tokens[start : start + count])
        query, key, value = torch.cat(new).split([6, 2, 2], 1)
        self.cache.store(key=key, value=value, slots=torch.tensor(slots), kv_scales=self.scales)
        seqlen = Seqlen(ints(counts), ints(self.lengths), offsets(counts), max(counts), 300)
        self.lengths = [start + count for start, count in zip(self.lengths, counts, strict=True)]
        return {
            "query": query,
            "key": key,
            "value": value,
            "kv_cache": self.cache,
            "kv_scales": self.scales,
            "seqlen": seqlen,
            "block_tables": self.tables,
            "softmax_scale": 0.25,
        }

    def run(self, sequences, steps, **options):
        outs = []
        for counts in steps:
            given = self.store(sequences, counts)
            if counts == [1, 1]:
                seqlen = Seqlen(ints(counts), given["seqlen"].cache_lengths, max_k=300)
                arguments = self.cache, MAPPING, 0.25, self.tables, seqlen.clamp(max=4), 300
                out = paged_attention(given["query"], *arguments, kv_scales=self.scales, **options)
            else:
                out = attention(**given, **options)
            outs.append(out.split(counts))
        return [torch.cat(parts) for parts in zip(*outs, strict=True)]


def two_sequences(dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(count, 10, 24).to(dtype) for count in (290, 40)]


WHOLE = [[290, 40]]
CHUNKED = [[100, 1], [0, 17], [187, 19], [1, 1], [1, 1], [1, 1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, *FP8])
@pytest.mark.parametrize(("left", "softcap"), [(-1, None), (None, None), (20, 3.0)])
def test_prefill_chunks_and_decode_agree_with_plain_attention_and_each_other(dtype, left, softcap):
    sequences = two_sequences(torch.float32 if dtype in FP8 else dtype)
    options = {"window_size_left": left, "softcap": softcap}
    whole = Layer(dtype, SCALED).run(sequences, WHOLE, **options)
    for out, tokens in zip(whole, sequences, strict=True):
        q, k, v = tokens.split([6, 2, 2], 1)
        if dtype in FP8:
            a, b = (0.3, 1.7) if dtype == torch.float8_e4m3fn else (1, 1)
            k, v = (k / a).to(dtype).double() * a, (v / b).to(dtype).double() * b
        rule = {"softmax_scale": 0.25, "window_size": (left or -1, 0), "softcap": softcap}
        exact, rough = (attend(q, k, v, kind, **rule)[0] for kind in (torch.float64, out.dtype))
        assert (out - exact).abs().max() <= 2 * (rough - exact).abs().max() + 1e-5

    for block_size, layout in [(1, "NHD"), (16, "HND"), (256, "NHD")]:
        layer = Layer(dtype, SCALED, block_size, layout=layout)
        assert all(map(same_bits, layer.run(sequences, CHUNKED, **options), whole))


def test_attention_that_is_not_causal():
    sequences = two_sequences()
    out = Layer().run(sequences, [[3, 3], [5, 9]], causal=False)[1]
    q, k, v = sequences[1][:12].split([6, 2, 2], 1)
    torch.testing.assert_close(out[:3], attend(q[:3], k[:3], v[:3], softmax_scale=0.25)[0].float())
    torch.testing.assert_close(out[3:], attend(q[3:], k, v, softmax_scale=0.25)[0].float())


def test_a_window_hides_later_tokens_even_without_causal():
    sequences = two_sequences()
    out = Layer().run(sequences, [[2, 9]], causal=False, window_size_left=3)[1]
    wanted = attend(*sequences[1][:9].split([6, 2, 2], 1), softmax_scale=0.25, window_size=(3, 0))
    torch.testing.assert_close(out, wanted[0].float())


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("slot", [0, -1])
def test_a_batch_that_is_padded_for_a_graph(slot, threads):
    """The first sequence has slot 0, as TGI's health check does. The padding has stale tables."""
    sw.set_threads(threads)
    layer, padding = Layer(), 2000
    layer.tables = torch.arange(38).reshape(2, 19)
    tokens = torch.cat([torch.randn(2, 10, 24), torch.full((padding, 10, 24), math.nan)])
    query, key, value = tokens.split([6, 2, 2], 1)
    slots = torch.tensor([0, 19 * 16] + [slot] * padding)
    layer.cache.store(key=key, value=value, slots=slots, kv_scales=UNSCALED)
    seqlen = Seqlen(ints([1, 1] + [0] * padding), ints([0] * (2 + padding)), max_k=1)
    tables = torch.cat([layer.tables, torch.randint(-1, 50, (padding, 19))])
    out = paged_attention(query, layer.cache, MAPPING, 0.25, tables, seqlen, 1, kv_scales=UNSCALED)
    torch.testing.assert_close(out[:2], value[:2].repeat_interleave(3, 1))
    assert not out[2:].any()


def test_lengths_that_are_refilled_in_place_count_as_they_are_now():
    sequences, layer = two_sequences(), Layer()
    seqlen = layer.store(sequences, [2, 2])["seqlen"]
    given = layer.store(sequences, [2, 2])
    seqlen.cache_lengths.fill_(2)
    assert same_bits(attention(**given | {"seqlen": seqlen}), attention(**given))


@pytest.mark.parametrize(
    ("saved", "wanted"),
    [
        ({"k_scale": 2, "v_scale": 3, "kv_scale": 4}, (2, 3)),
        ({"k_scale": 2, "kv_scale": 4}, (4, 4)),
        ({"v_scale": 3}, (1, 1)),
    ],
)
def test_scales_come_from_a_checkpoint(saved, wanted):
    tensors = {f"attn.{name}": torch.tensor([number]).half() for name, number in saved.items()}
    weights = SimpleNamespace(
        device="cpu",
        has_tensor=tensors.__contains__,
        get_tensor=lambda name, to_dtype=True: tensors[name],
    )
    scales = get_kv_scales(weights, "attn")
    assert (scales.key_scale_cpu, scales.value_scale_cpu) == wanted
    assert scales.key_scale.dtype == scales.value_scale.dtype == torch.float32


def test_speculative_decode_counts_drafts_in_input_lengths():
    sequences, layer = two_sequences(), Layer()
    layer.store(sequences, [7, 7])
    given = layer.store(sequences, [3, 0])
    seqlen = Seqlen(ints([1, 2, 3]), ints([7, 7, 7]), max_k=10)
    out = paged_attention(
        given["query"], layer.cache, None, 0.25, layer.tables[[0] * 3], seqlen, 10, kv_scales=SCALED
    )
    assert same_bits(out, attention(**given))


@pytest.mark.parametrize("layout", ["HND", "NHD"])
@pytest.mark.parametrize(("dtype", "stored"), [(FP8[0], 3), (FP8[1], 6), (torch.float32, 6)])
def test_where_a_slot_is_and_what_it_holds(layout, dtype, stored):
    cache = KVCache(
        num_blocks=3, num_heads=2, head_size=4, dtype=dtype, device="cpu", layout=layout
    )
    six, scales = torch.full((1, 2, 4), 6.0), KVScales(torch.tensor(2.0), torch.tensor(2.0))
    cache.store(key=six, value=-six, slots=torch.tensor([2 * 64 + 5]), kv_scales=scales)
    wanted = torch.zeros(3, 64, 2, 4)
    wanted[2, 5] = stored
    wanted = wanted.transpose(1, 2) if layout == "HND" else wanted
    assert torch.equal(cache.key.float(), wanted)
    assert torch.equal(cache.value.float(), -wanted)
    assert all(map(same_bits, cache.kv_cache, (cache.key, cache.value)))
    assert cache.can_scale(scales) == (stored == 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slots": ints([0, 608])}, "608"),
        ({"slots": ints([0, -2])}, "-2"),
        (dict.fromkeys(["key", "value"], torch.ones(4, 2, 24)) | {"slots": ints([5, 6] * 2)}, "5"),
        ({"slots": ints([5])}, "one token for each slot"),
        ({"slots": torch.tensor([0.0, 1.0])}, "slots"),
        ({"key": torch.ones(2, 2, 24).half()}, "key is torch.float16"),
        ({"value": torch.ones(3, 2, 24)}, "value is .* as many values as keys"),
        ({"value": None}, "value is a NoneType"),
    ],
)
def test_a_refused_store_writes_nothing(change, message):
    cache, ones = Layer().cache, torch.ones(2, 2, 24)
    good = {"key": ones, "value": ones, "slots": ints([0, 1]), "kv_scales": UNSCALED}
    with pytest.raises(sw.ArgumentError, match=message):
        cache.store(**good | change)
    assert cache.key.isnan().all()
    assert cache.value.isnan().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"block_tables": ints([[0], [-1]])}, r"block_tables\[1, 0\] is -1"),
        ({"block_tables": ints([[0], [38]])}, "kv_cache has pages 0 to 37"),
        ({"block_tables": None}, "block_tables is None"),
        ({"seqlen": Seqlen(ints([2, 2]), ints([0, 303]), ints([0, 2, 4]))}, "room for 304"),
        ({"seqlen": Seqlen(ints([2, 2]), ints([1, 1]), ints([0, 4, 2]))}, "cu_seqlen_q falls"),
        ({"seqlen": Seqlen(ints([2, 2]), ints([1, 1]))}, "cu_seqlen_q covers 2 .* query has 4"),
        ({"query": torch.ones(4, 6, 24).half()}, "kv_cache is .* query is torch.float16"),
        ({"query": torch.ones(5, 6, 24)}, "key has 4 tokens"),
        ({"key": None}, "key is a NoneType"),
        ({"window_size_left": 1.5}, "window_size_left is 1.5"),
    ],
)
def test_attention_refuses_in_its_own_names(change, message):
    sequences, layer = two_sequences(), Layer()
    layer.store(sequences, [1, 1])
    with pytest.raises(sw.ArgumentError, match="^attention: .*" + message):
        attention(**layer.store(sequences, [2, 2]) | change)


def test_an_unusual_head_mapping_is_refused():
    layer = Layer()
    given = layer.store(two_sequences(), [1, 1])
    arguments = layer.cache, ints([0, 1, 0, 1, 0, 1]), 0.25, layer.tables, given["seqlen"], 1
    with pytest.raises(sw.ArgumentError, match="kv_head_mapping"):
        paged_attention(given["query"], *arguments, kv_scales=UNSCALED)


def test_bad_constructions():
    good = {"num_blocks": 1, "num_heads": 1, "head_size": 8, "dtype": torch.half, "device": "cpu"}
    for name, value in {
        "head_size": 0,
        "block_size": 1.5,
        "dtype": torch.int8,
        "layout": 1,
    }.items():
        with pytest.raises(sw.ArgumentError, match=name):
            KVCache(**good | {name: value})
    with pytest.raises(sw.DeviceError, match="cuda"):
        KVCache(**good | {"device": "cuda"})
    for scale in (torch.ones(2), torch.tensor(0.0), torch.tensor(math.nan)):
        with pytest.raises(sw.ArgumentError, match="value_scale"):
            KVScales(torch.tensor(1.0), scale)
    for earlier in (ints([-1]), ints([1, 1]), torch.ones(1), None):
        with pytest.raises(sw.ArgumentError, match="cache_lengths"):
            Seqlen(ints([1]), earlier)


def test_the_cache_imports_nothing_from_attention():
    source = (Path(sinkwell.paged.__file__).parent / "_cache.py").read_text()
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert imports
    assert not [
        line for line in map(ast.unparse, imports) if "attention" in line or "flash" in line
    ]
