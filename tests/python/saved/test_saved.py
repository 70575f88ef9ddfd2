import dataclasses
import errno
import json
import os
import resource
import stat

import numpy as np
import pytest
import safetensors.numpy

import sinkwell as sw
from driver import random_qkv
from saved import format1

RING = sw.Layer(2, 24, window=8, sink_tokens=2, storage="f32")
ERRORS = {"f32": 0, "f16": 1e-3, "bf16": 6e-3, "int8": 2e-2, "fp8": 5e-2, "int4": 0.16}


def feed(cache, sequence, q, k, v):
    with cache.step({sequence: len(q)}) as step:
        return sw.attention(step=step, layer=0, query=q, key=k, value=v)


def filled(layer=RING, tokens=20, **options):
    cache = sw.Cache([layer], **options)
    sequence = cache.new_sequence()
    feed(cache, sequence, *random_qkv(tokens, dim=layer.head_dim))
    return cache, sequence


@pytest.mark.parametrize("dim", [7, 48, 128])
@pytest.mark.parametrize("storage", ERRORS)
def test_a_reader_that_follows_the_docs_finds_the_keys_and_values(storage, dim):
    layer = sw.Layer(2, dim, window=600, sink_tokens=3, storage=storage)
    _, sequence = filled(layer, 700, rewind=5)
    fields, tensors = format1.read(sequence.to_bytes())
    assert (fields["length"], fields["oldest_query"]) == ("700", "694")
    for part, given in zip(("key", "value"), random_qkv(700, dim=dim)[1:], strict=True):
        scales = tensors.get(f"layers.0.{part}_scales")
        found = format1.decode(storage, tensors[f"layers.0.{part}s"], scales, dim)
        if (outliers := tensors.get(f"layers.0.{part}_outliers")) is not None:
            format1.add_outliers(found, outliers, scales)
        expected = given[np.r_[0:3, 95:700]]
        assert np.linalg.norm(found - expected) <= ERRORS[storage] * np.linalg.norm(expected)


def test_a_writer_that_follows_the_docs_is_read():
    values = np.array([0, 1, 16, 17, 18, 19], np.float32).reshape(6, 1, 1)
    layers = [{"kv_heads": 1, "head_dim": 1, "window": 4, "sink_tokens": 2, "storage": "f32"}]
    fields = {"format": "sinkwell", "version": "1", "layers": json.dumps(layers)}
    fields |= {"length": "20", "oldest_query": "19", "user.note": "\N{GRINNING FACE}\n"}
    file = format1.write(fields, {"layers.0.values": values, "layers.0.keys": 0 * values})
    info = sw.inspect_saved(file)
    assert info == sw.SavedInfo([sw.Layer(**layers[0])], 20, 0, {"note": "\N{GRINNING FACE}\n"})
    cache = sw.Cache(info.layers, rewind=100)
    sequence = cache.load(file)
    with pytest.raises(sw.ArgumentError, match="came from had no more"):
        sequence.rewind(1)
    zero = np.zeros((1, 1, 1), np.float32)
    assert feed(cache, sequence, zero, zero, zero + 20).item() == pytest.approx(12.5)


def test_the_safetensors_package_opens_a_file(tmp_path):
    layer = dataclasses.replace(RING, storage=("f16", "int4"))
    filled(layer)[1].save(tmp_path / "a", metadata={"format": 'mine "quoted"'})
    tensors = safetensors.numpy.load_file(tmp_path / "a")
    expected = random_qkv()[1][np.r_[0:2, 12:20]].astype(np.float16)
    np.testing.assert_array_equal(tensors["layers.0.keys"], expected)
    assert tensors["layers.0.values"].shape == (10, 2, 16)
    with safetensors.safe_open(tmp_path / "a", "numpy") as file:
        assert file.metadata()["user.format"] == 'mine "quoted"'
    empty = sw.Cache([layer]).new_sequence().to_bytes()
    assert safetensors.numpy.load(empty)["layers.0.keys"].shape == (0, 2, 24)


def test_every_field_of_every_layer_comes_back():
    rope = sw.Rope(frequencies=[0.1, -1e-300], dims=4, interleaved=True, magnitude=1 / 3)
    layers = [
        sw.Layer(2, 8, value_dim=3, window=5, sink_tokens=1, rope=rope, streaming=True),
        None,
        sw.Layer(1, 8, chunk=4, storage=("fp8", "f32"), rope=sw.Rope(5e5)),
        sw.Layer(1, 8, value_dim=4, values_in_keys=True),
        sw.Layer(1, 8, value_dim=4, values_in_keys=True, shares=3),
    ]
    assert sw.inspect_saved(sw.Cache(layers).new_sequence().to_bytes()).layers == layers


def test_metadata_stays_text():
    metadata = {"": "", '"header_crc32': '":"00000000"', "a\0b": "\\u0041\x1b\u2028\U0010ffff"}
    cache, sequence = filled()
    file = sequence.to_bytes(metadata=metadata)
    assert cache.load(file, return_metadata=True)[1] == metadata
    assert format1.read(file)[0]["user.a\0b"] == metadata["a\0b"]
    for bad in ({"a": 1}, {1: "a"}, {"a": "\ud800"}, {"a": b"b"}, ["a"]):
        with pytest.raises(sw.ArgumentError, match="metadata"):
            sequence.to_bytes(metadata=bad)


def test_paths_and_buffers_of_every_kind_load(tmp_path):
    cache, sequence = filled()
    path = tmp_path / os.fsdecode(b"caf\xe9 \xc3\xa9")
    sequence.save(path)
    file = path.read_bytes()
    assert file == sequence.to_bytes()
    for source in (path, str(path), bytearray(file), memoryview(b"." + file)[1:]):
        assert cache.load(source).to_bytes() == file
    with pytest.raises(sw.ArgumentError, match="a path, or a file's bytes"):
        cache.load(None)
    with pytest.raises(sw.ArgumentError, match="to_bytes"):
        sequence.save(bytearray())


def setting(**fields):
    return lambda header: header["__metadata__"].update(fields)


def keys(**fields):
    return lambda header: header["layers.0.keys"].update(fields)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (setting(version="3"), "version 3, which is newer"),
        (setting(format="pt\x1b[2J"), r"not a sequence that sinkwell saved.*'pt\\x1b\[2J'"),
        (setting(length=str(2**40), oldest_query="0"), r"must be F32 \[1099511627776, 2, 24\]"),
        (setting(length=str(2**40 + 1)), "length is 1099511627777"),
        (setting(length="-1"), "an integer from 0"),
        (setting(oldest_query="21"), "at most 20"),
        (setting(layers="[" * 10**5), "expected '{'"),
        (setting(layers='[{"kv_heads": 2}]'), "head_dim is 0"),
        (setting(layers='[{"kv_heads": 2, "kv_heads": 2}]'), "'kv_heads' twice"),
        (setting(layers=json.dumps([None] * 5000)), "at most 4096"),
        (setting(extra=""), "unknown key 'extra'"),
        (setting(data_crc32="0000000g"), "hexadecimal"),
        (keys(dtype="F16"), "must be F32"),
        (keys(data_offsets=[0, 2**62]), "overlap"),
        (keys(data_offsets=[8, 1920]), "gap"),
        (keys(data_offsets=[0, 2**64]), "an integer from 0"),
    ],
)
def test_a_header_that_lies_is_refused_with_the_cause(edit, words):
    cache, sequence = filled()
    with pytest.raises(sw.FormatError, match=words):
        cache.load(format1.write(*format1.read(sequence.to_bytes()), edit))


def test_other_files_are_named_for_what_they_are(tmp_path):
    cache, sequence = filled()
    for contents, words in [
        (b"", "is empty"),
        (b"GGUF" + bytes(99), "not a safetensors file: it starts with 'GGUF"),
        (safetensors.numpy.save({"w": np.zeros(3)}), "not a sequence that sinkwell saved"),
        (sequence.to_bytes()[:-1], "is cut short"),
        (filled(dataclasses.replace(RING, window=9))[1].to_bytes(), "window 9, .* has 8"),
    ]:
        (tmp_path / "a").write_bytes(contents)
        with pytest.raises(sw.FormatError, match=f"load: '{tmp_path}/a' .*{words}"):
            cache.load(tmp_path / "a")


def test_the_systems_errors_are_raised_as_open_raises_them(tmp_path):
    cache, sequence = filled()
    os.mkfifo(tmp_path / "pipe")
    for call in (cache.load, sequence.save, sw.inspect_saved):
        with pytest.raises(FileNotFoundError) as raised:
            call(tmp_path / "no" / "file")
        assert raised.value.filename == str(tmp_path / "no" / "file")
        with pytest.raises(IsADirectoryError):
            call(tmp_path)
        with pytest.raises(sw.ArgumentError, match="pipe"):
            call(tmp_path / "pipe")
        with pytest.raises(sw.ArgumentError, match="null character"):
            call(f"{tmp_path}/a\0b")


def test_a_write_that_finds_no_room_leaves_the_old_file_and_no_other(tmp_path):
    _, sequence = filled()
    (tmp_path / "a").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            sequence.save(tmp_path / "a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_links_and_permissions_survive_a_save(tmp_path):
    _, sequence = filled()
    (tmp_path / "link").symlink_to("target")
    sequence.save(tmp_path / "link")
    (tmp_path / "target").chmod(0o640)
    sequence.save(tmp_path / "link", metadata={"turn": "2"})
    assert (tmp_path / "link").is_symlink()
    assert stat.S_IMODE((tmp_path / "target").stat().st_mode) == 0o640
    assert sw.inspect_saved(tmp_path / "target").metadata == {"turn": "2"}
