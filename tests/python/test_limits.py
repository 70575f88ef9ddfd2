"""Each stated limit holds at its edge, and is refused by name beyond it.

All run in one process under caps on memory and time, where a refusal that comes late is a failure.
With --junitxml, the report has the CPU seconds of each case.
"""

import contextlib
import io
import itertools
import math
import re
import resource
import runpy
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch

import sinkwell as sw
from models import random_ids, small_model
from ranks import PATIENCE, PROCESSES
from sinkwell import borrowed, paged
from sinkwell.cli.commands import make_parser
from sinkwell.distributed import Shard
from sinkwell.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

SPARE_BYTES = 2**31
CPU_SECONDS = 60
FAR = (2**31, 2**63, 2**64, 10**5000)
LAYER = sw.Layer(1, 8)
ONE = np.ones((1, 1, 8), np.float32)


@dataclass
class Limit:
    """`call` takes each value. Refusals must match `words`."""

    call: object
    words: str
    edge: tuple = ()
    beyond: tuple = field(kw_only=True)


def between(least, most, call, words, edge=None):
    beyond = (least - 1, -(2**64), most + 1, *(each for each in FAR if each > most))
    return Limit(call, words, (least, most) if edge is None else edge, beyond=beyond)


def real(least, most, call, words, more=(math.nan, math.inf, 10**400)):
    below = least * (1.01 if least < 0 else 0.99)
    return Limit(call, words, (least, most), beyond=(below, most * 1.01, *more))


def spread(*shape, value=0, dtype=np.float32):
    return np.broadcast_to(dtype(value), shape)


def expanded(*shape, dtype=torch.float32):
    return torch.zeros((), dtype=dtype).expand(shape)


def numbers(most, call, words, edge=(), dtype=np.int64):
    """Lists that cost their caller nothing."""
    views = [spread(size, dtype=dtype) for size in (most + 1, 2**31, 2**40)]
    views += [spread(2**40, 0, dtype=dtype), expanded(2**40, dtype=torch.int64)]
    lazy = (range(2**40), range(2**64), itertools.repeat(0), [range(2**40)])
    return Limit(call, words, edge, beyond=(*views, *lazy))


def mapping(pairs):
    return type("Mapping", (), {"items": lambda _: pairs})()


def attend(layer=LAYER, heads=None, **options):
    cache = sw.Cache([layer])
    key = spread(1, layer.kv_heads, layer.head_dim)
    value = spread(1, layer.kv_heads, layer.value_dim or layer.head_dim)
    query = spread(1, heads or layer.kv_heads, layer.head_dim)
    with cache.step({cache.new_sequence(): 1}) as step:
        sw.attention(
            **{"step": step, "layer": 0, "query": query, "key": key, "value": value} | options
        )


def lend(entry=(), **options):
    call = {"query": ONE, "key_pages": ONE[None], "value_pages": ONE[None]} | options
    borrowed.attention(entries=[borrowed.Entry(**{"queries": 1, "keys": 1, **dict(entry)})], **call)


def lend_sizes(head_dim, value_dim, with_value_query=False):
    key, value = spread(1, 1, head_dim), spread(1, 1, value_dim)
    more = {"value_query": value} if with_value_query else {}
    lend(query=key, key_pages=key[None], value_pages=value[None], **more)


def lend_keys(keys):
    pages = spread(2, 2**40, 1, 8)
    lend({"keys": keys}, key_pages=pages, value_pages=pages, window=8)


def store(slots=(0,), key=ONE, **scales):
    pages = np.zeros((2, 1, 1, 1, 8), np.float32)
    new = [borrowed.NewTokens(key, key, slots, **scales)]
    borrowed.store(key_pages=pages[0], value_pages=pages[1], new=new)


def with_sequence(call, layers=(LAYER,), **options):
    def run(value):
        cache = sw.Cache(layers, **options)
        return call(cache, cache.new_sequence(), value)

    return run


def step_of(cache, sequence, tokens):
    return cache.step({sequence: tokens})


def save_and_load(layers, metadata=None):
    cache = sw.Cache(layers)
    cache.load(cache.new_sequence().to_bytes(metadata=metadata))


def with_spans(cache, sequence, spans):
    return cache.step({sequence: 2}, spans={sequence: spans})


def with_index(call):
    return with_sequence(
        lambda cache, sequence, value: call(sw.PrefixIndex(cache), sequence, value)
    )


def stored(layers=1, stores=1, **options):
    stores = itertools.repeat(sw.MemoryStore(0), stores)
    sw.PrefixIndex(sw.Cache([LAYER] * layers), stores=stores, **options)


def paged_cache(**sizes):
    given = {"num_blocks": 1, "num_heads": 1, "head_size": 1, "block_size": 1} | sizes
    return paged.KVCache(**given, dtype=torch.float16, device="cpu")


def flash(q=None, **options):
    cache = torch.zeros(1, 4, 1, 8)
    flash_attn_with_kvcache(cache[:, :1] if q is None else q, cache, cache, **options)


def flag(line):
    def parse(value):
        with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
            make_parser().parse_args([*line.split(), str(value) if value < 10**99 else "9" * 5000])
        if said.getvalue():
            raise sw.ArgumentError(said.getvalue())

    return parse


def adapter(call):
    return lambda value: call(small_model(), value)


def verify(model, drafts):
    cache, options = SinkwellCache(model, window=8), {"prompt_lookup_num_tokens": drafts}
    model.generate(random_ids(9), cache=cache, max_new_tokens=2, **options)


def accept_drafts(model, path):
    with SinkwellCache(model).drafts(sw.Tree([-1])) as drafts:
        drafts.accept(path)


def set_threads(count):
    """On a prefill with work for them all, whose stacks would not fit under the cap."""
    sw.set_threads(count)
    cache, x = sw.Cache([sw.Layer(8, 64)]), spread(4096, 8, 64)
    with cache.step({cache.new_sequence(): len(x)}) as step:
        sw.attention(step=step, layer=0, query=x, key=x, value=x)


def rule(name, least=1):
    return {
        f"Layer {name}": between(least, 2**40, lambda n: attend(sw.Layer(1, 8, **{name: n})), name),
        f"borrowed {name}": between(least, 2**40, lambda n: lend(**{name: n}), name),
    }


def sizing(name, least):
    usage = {"context": 1}
    return between(least, 2**40, lambda n: sw.peak_bytes([LAYER], **usage | {name: n}), name)


HUGE_ROWS = (spread(2**31, 1, 8), spread(2**40, 1, 8), expanded(2**40, 1, 8))
HUGE = (*HUGE_ROWS, spread(1, 2**40, 8), spread(1, 1, 2**40), expanded(1, 2**40, 8))
ENDLESS_LAYERS = ([LAYER] * 65537, itertools.repeat(LAYER), spread(2**40))
# fmt: off
LIMITS = {
    "head_dim": between(1, 1024, lambda n: attend(sw.Layer(1, n)), "head_dim"),
    "value_dim": between(1, 1024, lambda n: attend(sw.Layer(1, 8, value_dim=n)), "value_dim"),
    "kv_heads": between(1, 65536, lambda n: attend(sw.Layer(n, 1, storage="int4")), "kv_heads"),
    "query heads": Limit(lambda n: attend(heads=n), "no memory", (65537,), beyond=(2**31, 2**40)),
    **rule("window"), **rule("chunk"), **rule("sink_tokens", 0),
    "recall": between(1, 65536, lambda n: attend(sw.Layer(1, 8, window=8, recall=n)), "recall"),
    "ids of select": Limit(
        lambda n: attend(select=spread(1, 1, n, dtype=np.int64)), "select", (0, 2**20),
        beyond=(2**20 + 1, 2**31, 2**40)),
    "borrowed ids of select": Limit(
        lambda n: lend(select=expanded(1, 1, n, dtype=torch.int32)), "select", (0, 2**20),
        beyond=(2**20 + 1, 2**31, 2**40)),
    "rows of select": Limit(
        lambda shape: attend(select=spread(*shape, dtype=np.int64)), "select",
        beyond=((2**40, 1, 1), (1, 2**40, 1), (2**40, 1, 0))),
    "select_block": between(
        1, 2**40, lambda n: attend(select=np.zeros((1, 1, 1), int), select_block=n), "select_b"),
    "end of a span": between(
        1, 2, with_sequence(lambda c, s, n: with_spans(c, s, [(0, n)])), "span"),
    "spans": Limit(
        with_sequence(with_spans), "spans",
        beyond=(itertools.repeat((0, 1)), spread(2**40, 2, dtype=np.int64), [range(2**40)])),
    "stored key": Limit(
        with_sequence(lambda c, s, x: step_of(c, s, 1).store(0, key=x, value=ONE)), "key has shape",
        beyond=HUGE),
    "layer to read": between(0, 0, with_sequence(lambda c, s, n: s.read(n)), "layer"),
    "stores": Limit(lambda n: stored(stores=n), "stores has more", (16,), beyond=(17, 2**62)),
    "layers with stores": Limit(stored, "4096", (4096,), beyond=(4097, 65536)),
    "timeout of the stores": between(1, 10**6, lambda n: stored(timeout=n), "timeout"),
    "bytes of a store": between(0, 2**63 - 1, sw.MemoryStore, "max_bytes"),
    "tokens of a prefetch": numbers(2**24, with_index(lambda i, s, x: i.prefetch(x)), "tokens"),
    "tokens of a swap": numbers(2**24, with_index(lambda i, s, x: i.swap_out(s, x)), "tokens"),
    "positions of a step": between(
        0, 2**40, with_sequence(lambda c, s, n: c.bytes_needed({s: n})), r"2\^40|token count"),
    "positions of a mask": between(
        0, 2**40 - 1, lambda n: sw.mask(LAYER, [n], [0]), "position"),
    "cells of a mask": Limit(
        lambda n: sw.mask(LAYER, *[np.arange(n)] * 2), "no memory", (1024,), beyond=(2**20,)),
    "borrowed keys": between(0, 2**40, lend_keys, "keys"),
    "borrowed ahead": between(0, 2**40, lambda n: lend(ahead=n), "ahead"),
    "borrowed head_dim": Limit(
        lambda n: lend_sizes(n, 8), "1024", (1, 1024), beyond=(0, 1025, 2**31, 2**40)),
    "borrowed value_dim": Limit(
        lambda n: lend_sizes(8, n), "1024|no memory", (1, 1024), beyond=(0, 1025, 2**31, 2**40)),
    "head_dim + value_dim": Limit(
        lambda n: lend_sizes(n, 512, True), "1024", (512,), beyond=(513, 2**40)),
    "tree": numbers(1024, sw.Tree, "Tree: parents", (range(-1, 1023),)),
    "scale": real(-1e30, 1e30, lambda x: attend(scale=x), "scale"),
    "softcap": real(1e-6, 1e30, lambda x: attend(softcap=x), "softcap"),
    "sinks": real(-9.999e29, 9.999e29, lambda x: attend(sinks=[x]), "sink"),
    "alibi_slopes": real(-9.999e29, 9.999e29, lambda x: attend(alibi_slopes=[x]), "slope"),
    "threads": between(1, 1024, set_threads, "set_threads"),
    "max_forward": between(1, 2**40, lambda n: sw.Cache([LAYER], max_forward=n), "max_forward"),
    "rewind": between(0, 2**40, lambda n: sw.Cache([LAYER], rewind=n), "rewind"),
    "context": sizing("context", 1),
    "sequences": sizing("sequences", 1),
    "tokens within max_forward": between(
        0, 8, with_sequence(step_of, max_forward=8), "tokens|token count"),
    "pages within max_bytes": Limit(
        with_sequence(step_of, max_bytes=64 * (8 + 16) * 2), "max_bytes", (64,),
        beyond=(65, 2**31, 2**40)),
    "pages within memory": Limit(
        with_sequence(step_of, [sw.Layer(8, 128)]), "memory", (1024,),
        beyond=(2**20, 2**31, 2**40)),
    "positions within memory": Limit(
        with_sequence(lambda *a: step_of(*a).positions, [None]), "memory", (9,),
        beyond=(2**31, 2**40)),
    "layers of a file": Limit(
        lambda n: save_and_load([LAYER] * n), "4096", (4096,), beyond=(4097, 65536)),
    "header of a file to save": Limit(
        lambda n: save_and_load([LAYER], {"a": "b" * n}), "header", beyond=(10**8,)),
    "header of a file to load": Limit(
        lambda n: sw.inspect_saved(n.to_bytes(8, "little") + b"{}" * 99), "allows 100000000",
        beyond=(10**8 + 1, 2**31, 2**63, 2**64 - 1)),
    "layers": Limit(sw.Cache, "layers has more than", ([None] * 65536,), beyond=ENDLESS_LAYERS),
    "weights": numbers(65536, lambda x: sw.split_layers([LAYER], x), "weights"),
    "frequencies": numbers(
        512, lambda x: sw.Layer(1, 1024, rope=sw.Rope(frequencies=x)), "frequencies",
        (np.ones(512),)),
    "sequences of a step": Limit(
        with_sequence(lambda c, s, n: c.step(mapping(itertools.repeat((s, 0), n)))),
        "tokens has more than 1048576", (1,), beyond=(2**20 + 1, 2**62)),
    "metadata": Limit(
        lambda n: save_and_load([LAYER], mapping(itertools.repeat(("a", "b"), n))),
        "metadata has more than 1048576", (2**20,), beyond=(2**20 + 1, 2**62)),
    "tokens of a lookup": numbers(
        2**24, with_sequence(lambda c, s, x: sw.PrefixIndex(c).lookup(x)), "tokens",
        (itertools.repeat(0, 2**24),)),
    "path": numbers(2**24, with_sequence(lambda c, s, x: step_of(c, s, 1).accept(s, x)), "accept"),
    "list of positions": numbers(
        2**24, lambda x: sw.mask(LAYER, x, []), "query_positions",
        (spread(2**24, dtype=np.int64),)),
    "list of sinks": numbers(2**24, lambda x: attend(sinks=x), "sinks", dtype=np.float32),
    "page table": numbers(2**24, lambda x: lend({"page_table": x}), "page_table", dtype=np.int32),
    "slots": numbers(2**24, store, "slots"),
    "scales": numbers(2**24, lambda x: store(key_scales=x), "key_scales", dtype=np.float32),
    "query": Limit(lambda x: attend(query=x), "shape", beyond=HUGE),
    "key": Limit(lambda x: attend(key=x), "key has shape", beyond=HUGE),
    "borrowed query": Limit(lambda x: lend(query=x), "shape", beyond=HUGE),
    "borrowed mask": Limit(lambda x: lend({"mask": x}), "mask", beyond=HUGE),
    "new keys": Limit(lambda x: store(key=x), "key|slots", beyond=HUGE),
    "merged parts": Limit(
        lambda x: borrowed.merge([(x, x[..., 0])]), "no memory", (ONE,), beyond=HUGE),
    "flash_attn sequences": Limit(
        lambda n: flash_attn_func(*[expanded(n, 1, 1, 8)] * 3), "at most 1048576", (9,),
        beyond=(2**20 + 1, 2**31, 2**40)),
    "flash_attn offsets": Limit(
        lambda x: flash_attn_varlen_func(*[expanded(1, 1, 8)] * 3, x, x), "at most 1048576",
        beyond=(expanded(2**40, dtype=torch.int32),)),
    "flash_attn queries": Limit(
        lambda n: flash(expanded(1, n, 1, 8)), "no memory", (9,), beyond=(2**31, 2**40)),
    "flash_attn head_dim + value_dim": Limit(
        lambda n: flash_attn_func(*[expanded(1, 1, 1, n)] * 3, qv=expanded(1, 1, 1, n)),
        "1024|no memory", (512,), beyond=(513, 2**40)),
    "flash_attn cache_seqlens": between(-1, 4, lambda n: flash(cache_seqlens=n), "cache_seqlens"),
    "flash_attn window_size": Limit(
        lambda x: flash(window_size=x), "window_size", ((2**64, 2**64),),
        beyond=(expanded(2**40, dtype=torch.int32), itertools.repeat(1), (10**5000,))),
    "paged head_size": between(1, 1024, lambda n: paged_cache(head_size=n), "head_size"),
    "paged num_heads": between(1, 65536, lambda n: paged_cache(num_heads=n), "num_heads"),
    "paged num_blocks": between(1, 2**31 - 1, lambda n: paged_cache(num_blocks=n), "num_b", (1,)),
    "paged memory": Limit(
        lambda n: paged_cache(num_blocks=n, block_size=n, head_size=1024), "no memory",
        beyond=(2**11, 2**31 - 1)),
    "paged sequences": Limit(
        lambda n: paged.Seqlen(*[expanded(n, dtype=torch.int32)] * 2), "input_lengths", (9,),
        beyond=(2**20 + 2, 2**31, 2**40)),
    "transformers window": between(
        1, 2**40, adapter(lambda model, n: SinkwellCache(model, window=n)), "window"),
    "transformers drafts": Limit(adapter(verify), "rewind=64", (64,), beyond=(65, *FAR[:3])),
    "transformers path": Limit(
        adapter(accept_drafts), "path", beyond=(itertools.repeat(0), range(2**64), spread(2**40))),
    "transformers input": Limit(
        adapter(lambda model, x: model(x, cache=SinkwellCache(model, window=8))),
        "no memory|1048576 rows",
        beyond=tuple(expanded(*shape, dtype=torch.int64) for shape in [(1, 2**40), (2**40, 1)])),
    "transformers align": Limit(
        adapter(lambda model, x: SinkwellCache(model).align(x)), "no memory",
        beyond=(expanded(1, 2**40, dtype=torch.int64),)),
    "transformers lookup": Limit(
        adapter(lambda model, x: SinkwellPrefixes(SinkwellCache(model)).lookup(x)), "input_ids",
        beyond=(expanded(1, 2**24 + 1, dtype=torch.int64), expanded(2**40, dtype=torch.int64))),
    "Shard timeout": between(1, 10**6, lambda n: Shard("none", timeout=n), "timeout", ()),
    "--window": between(1, 2**40, flag("generate hi --window"), "--window"),
    "--threads": between(1, 1024, flag("generate hi --threads"), "--threads"),
    "--draft-tokens": between(1, 256, flag("generate hi --draft-tokens"), "--draft-tokens"),
    "--timeout": between(1, 10**6, flag("generate hi --timeout"), "--timeout"),
    "--max-bytes": between(1, 10**18 - 1, flag("plan model --max-bytes"), "--max-bytes"),
    "--recall": between(1, 65536, flag("generate hi --recall"), "--recall"),
    "--lengths": between(256, 2**24, flag("needle --lengths"), "--lengths"),
    "--depths": between(1, 20, flag("needle --depths"), "--depths"),
    "--texts": between(1, 1000, flag("needle --texts"), "--texts"),
    "--port": between(0, 65535, flag("serve --port"), "--port"),
    "--undo": between(0, 1000, flag("chat --undo"), "--undo"),
    "--repeats": between(1, 1000, flag("bench --repeats"), "--repeats"),
}
# fmt: on


def outcome(call, value):
    """The refusal's words, or whatever else happened, and the seconds that it took."""
    start = time.process_time()
    try:
        call(value)
        found = "accepted"
    except sw.Error as error:
        found = f"refused: {error}"
    except Exception as error:
        found = f"raised {error!r}"
    sw.set_threads(None)
    return found[:400], time.process_time() - start


def run_under_caps(report):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    torch.set_num_threads(1)
    # The stacks of many threads may leave no room for anything after them.
    for name, limit in sorted(LIMITS.items(), key=lambda item: item[0] == "threads"):
        values = (*limit.edge, *limit.beyond)
        report.send((name, [outcome(limit.call, value) for value in values]))


@pytest.fixture(scope="module")
def outcomes():
    ours, theirs = PROCESSES.Pipe(duplex=False)
    job = (__file__, {"report": theirs}, "capped")
    process = PROCESSES.Process(target=runpy.run_path, args=job)
    process.start()
    theirs.close()
    found = []
    with contextlib.suppress(EOFError):
        while ours.poll(PATIENCE):
            found.append(ours.recv())
    process.kill()
    process.join()
    return dict(found)


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_holds_at_its_edge_and_is_refused_beyond(outcomes, name, request):
    assert name in outcomes, "the process hung or was killed, at the first limit that says so"
    limit, found = LIMITS[name], [words for words, _ in outcomes[name]]
    request.node.user_properties.append(("seconds", [each[1] for each in outcomes[name]]))
    assert found[: len(limit.edge)] == ["accepted"] * len(limit.edge)
    beyond = enumerate(found[len(limit.edge) :])
    assert [each for each in beyond if not re.match(f"refused: .*({limit.words})", each[1])] == []


if __name__ == "capped":
    run_under_caps(globals()["report"])
