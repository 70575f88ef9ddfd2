import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import zlib
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import sinkwell as sw
import stored_texts
from driver import python
from stored_texts import FULL, WINDOW, DictStore, Engine, fill, one_warning, text

FIXTURE = Path(__file__).parents[2] / "fixtures" / "store1"
TOKENS = text(400)


def files(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def size_of(folder):
    return sum(path.stat().st_size for path in files(folder))


def test_only_the_owner_can_read_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        fill(sw.DiskStore(folder := tmp_path / "new"), TOKENS)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files(folder)} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "prefixes")} == {0o700}


@pytest.mark.parametrize("kind", ["disk", "memory"])
def test_under_a_limit_a_shared_beginning_and_what_was_read_outlast_the_rest(tmp_path, kind):
    limit, texts = (
        (300_000 if kind == "disk" else 180_000),
        [text(256, 0, seed) for seed in range(1, 12)],
    )
    store = sw.DiskStore(tmp_path, limit) if kind == "disk" else sw.MemoryStore(limit)
    (mine := tmp_path / "notes.txt").write_text("mine")
    for tokens in texts:
        fill(store, tokens)
        reader = Engine([FULL], store)
        assert reader.index.lookup(texts[0]).length == 511
        assert reader.index.flush()
        assert size_of(tmp_path) <= limit
    assert [Engine([FULL], store).index.match(texts[i]) for i in (1, -1)] == [256, 511]
    assert mine.exists()


def test_an_entry_beyond_the_limit_is_told_of(tmp_path):
    engine = Engine([FULL], sw.DiskStore(tmp_path, 5000))
    with one_warning("max_bytes is 5,000"):
        engine.read(TOKENS)
        assert not engine.index.flush()


def test_a_full_disk_leaves_no_piece_of_a_file(tmp_path):
    assert (
        python(f"""
        import resource, signal, sinkwell as sw, stored_texts as s
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, -1))
        engine = s.Engine([s.FULL], sw.DiskStore({str(tmp_path)!r}))
        with s.one_warning("File too large") as caught:
            engine.read(s.text(400))
            is_written = engine.index.flush()
        print([is_written, len(caught), engine.count("errors"), engine.count("dropped")])
        engine.assert_no_leak()
    """)
        == "[False, 1, 1, 1]"
    )
    assert [path.name for path in files(tmp_path)] == ["usage"]
    fill(sw.DiskStore(tmp_path), TOKENS)
    assert Engine([FULL], sw.DiskStore(tmp_path)).read(TOKENS) == 399


def test_flipped_bytes_in_every_file(tmp_path):
    fill(store := sw.DiskStore(tmp_path, 150_000), TOKENS)
    for path in files(tmp_path):
        data = bytearray(path.read_bytes())
        data[1] ^= 0xFF
        path.write_bytes(data)
    with one_warning("damaged"):
        fill(store, TOKENS, text(400, 1), text(400, 2))
    assert size_of(tmp_path) <= 150_000


def test_the_folder_may_be_deleted_at_any_time(tmp_path):
    fill(store := sw.DiskStore(tmp_path / "store"), TOKENS)
    shutil.rmtree(tmp_path / "store")
    assert fill(store, TOKENS).count("hits") == 0
    assert Engine([FULL], store).read(TOKENS) == 399


@pytest.mark.filterwarnings("error")
def test_a_kill_before_each_call_of_a_write_leaves_only_whole_entries(tmp_path):
    tokens = text(130)
    deaths = python(f"""
        import itertools, os, signal, sys, sinkwell as sw, stored_texts as s
        s.fill(source := s.DictStore(), s.text(130))
        system = "open", "write", "pwrite", "__exit__", "replace", "utime", "flock", "unlink"
        for moment in itertools.count():
            store, calls = sw.DiskStore(f"{tmp_path}/{{moment}}", 60_000), itertools.count()
            if os.fork() == 0:
                def die(frame, event, function):
                    is_system = event == "c_call" and function.__name__ in system
                    if is_system and next(calls) == moment:
                        os.kill(os.getpid(), signal.SIGKILL)
                sys.setprofile(die)
                for key, entry in source.entries.items():
                    store.put(key, entry)
                os._exit(0)
            if os.wait()[1] == 0:
                break
        print(moment)
    """)
    found = set()
    for moment in range(int(deaths)):
        engine = Engine([FULL], store := sw.DiskStore(tmp_path / str(moment), 60_000))
        found.add(engine.read(tokens))
        assert engine.index.flush()
        assert Engine([FULL], store).read(tokens) == 129
        assert size_of(tmp_path / str(moment)) <= 60_000
    assert found == {0, 64, 128, 129}


WRITER = """
import itertools, random, sys, warnings, sinkwell as sw, stored_texts as s
warnings.simplefilter("ignore")
rng = random.Random(sys.argv[2])
for i in itertools.count():
    engine = s.Engine([s.WINDOW, s.FULL], sw.DiskStore(sys.argv[1], 500_000))
    engine.read(s.text(100, rng.randrange(2), rng.randrange(3), rng.randrange(3)))
    engine.index.flush()
    print(engine.count("hits"), flush=True)
"""


def test_two_writers_that_evict_each_other_and_are_killed(tmp_path):
    path = os.pathsep.join([str(Path(stored_texts.__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, seed], stdout=subprocess.PIPE, env=environment
        )
        for seed in "ab"
    ]
    try:
        hits = [int(writer.stdout.readline()) for _ in range(60) for writer in writers]
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert sum(hits) > 10
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] * 2
    assert size_of(tmp_path) <= 500_000
    fill(sw.DiskStore(tmp_path, 500_000), text(100, 0, 0, 0), layers=[WINDOW, FULL])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([None], "must be a path"),
        ([""], "must be a path"),
        (["redis://:secret@host"], "is a URL. Give that to a RedisStore.$"),
        ([__file__], "cannot be used"),
        (["folder", -1], "number of bytes"),
        (["folder", "2GiB"], "number of bytes"),
    ],
)
def test_a_wrong_argument_is_named(arguments, words):
    with pytest.raises(sw.ArgumentError, match=words):
        sw.DiskStore(*arguments)


@pytest.mark.parametrize("stores", ["redis://:secret@host", ["redis://:secret@host"], 3])
def test_what_is_no_store_is_named_by_its_type_alone(stores):
    with pytest.raises(sw.ArgumentError, match="stores") as refusal:
        sw.PrefixIndex(sw.Cache([FULL]), stores=stores)
    assert "secret" not in str(refusal.value)


def test_keys_and_entries_are_as_the_reference_says():
    cache, store = sw.Cache([sw.Layer(1, 2, storage="f32")]), DictStore()
    index, tokens = sw.PrefixIndex(cache, stores=[store]), np.arange(66, dtype="<i8")
    keys, values = np.arange(264, dtype="<f4").reshape(2, 66, 1, 2)
    with cache.step({(sequence := cache.new_sequence()): 66}) as step:
        step.store(0, key=keys, value=values)
    index.insert(sequence, tokens, namespace="é")
    assert index.flush()

    saved = sequence.to_bytes()
    header = json.loads(saved[8 : 8 + int.from_bytes(saved[:8], "little")])
    layers = header["__metadata__"]["layers"]
    first = sha256(sha256(f"sinkwell prefixes 1\0{layers}\x000".encode()).digest() + "é".encode())
    second = sha256(first.digest() + tokens[:64].tobytes()).digest()
    expected = {}
    for label, end, contents in [
        (b"pages 0 0", 64, keys[:64].tobytes() + values[:64].tobytes()),
        (b"pages 0 64", 66, keys[64:].tobytes() + values[64:].tobytes()),
        (b"checkpoint", 66, b""),
        (b"sign", 65, b""),
    ]:
        key = sha256(label + b"\0" + second + tokens[64:end].tobytes())
        body = b"sinkwell\1\0\0\0" + key.digest() + bytes(20) + contents
        expected[key.hexdigest()] = body + zlib.crc32(body).to_bytes(4, "little")
    assert store.entries == expected


def test_a_folder_of_format_1_is_found(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    window = sw.Layer(1, 2, window=8, sink_tokens=2, storage="f16")
    cache = sw.Cache([window, sw.Layer(1, 2, storage="f32")])
    hit = sw.PrefixIndex(cache, stores=[sw.DiskStore(tmp_path)]).lookup(range(71), namespace="a")
    for layer, positions in enumerate([[0, 1, *range(63, 70)], list(range(70))]):
        held, keys, values = hit.read(layer)
        assert held.tolist() == keys[:, 0, 0].tolist() == (-values[:, 0, 1]).tolist() == positions
