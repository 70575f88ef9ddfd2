"""Pages in mapped files."""

import os
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import sinkwell as sw
from driver import attend, python, random_qkv

LAYER = sw.Layer(2, 24, window=30, recall=32)


def fed(cache, sequence, q, k, v):
    with cache.step({sequence: len(q)}) as step:
        return sw.attention(step=step, layer=0, query=q, key=k, value=v)


def mapped_bytes(folder):
    lines = [
        each for each in Path("/proc/self/maps").read_text().splitlines() if str(folder) in each
    ]
    ends = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
    return sum(end - begin for begin, end in ends)


def test_the_pages_lie_in_files_that_have_no_name_and_go_with_the_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache, tokens = sw.Cache([LAYER], page_folder="."), random_qkv(700)
    monkeypatch.chdir("/")
    sequence = cache.new_sequence()
    np.testing.assert_array_equal(fed(cache, sequence, *tokens), attend(*tokens, LAYER))
    assert mapped_bytes(tmp_path) >= cache.bytes_in_use > 0
    assert not list(tmp_path.iterdir())
    sequence.free()
    cache.trim()
    assert mapped_bytes(tmp_path) == 0


@contextmanager
def no_room_for_files():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_a_capacity_error_and_nothing_is_lost(tmp_path):
    cache, tokens = sw.Cache([LAYER], page_folder=tmp_path), random_qkv(2000)
    sequence = cache.new_sequence()
    fed(cache, sequence, *(x[:100] for x in tokens))
    before = cache.bytes_in_use, sequence.to_bytes()
    with pytest.raises(sw.CapacityError, match="disk of page_folder ran out"), no_room_for_files():
        cache.step({sequence: 1900})
    assert (cache.bytes_in_use, sequence.to_bytes()) == before
    rest = fed(cache, sequence, *(x[100:] for x in tokens))
    np.testing.assert_array_equal(rest, attend(*tokens, LAYER)[100:])


def test_a_forked_child_cannot_write_into_its_parents_pages(tmp_path):
    code = f"""
        import os, sinkwell as sw
        cache = sw.Cache([sw.Layer(1, 8)], page_folder={str(tmp_path)!r})
        if os.fork() == 0:
            try:
                cache.step({{cache.new_sequence(): 1}})
            except sw.StateError as error:
                print(error)
        else:
            os.wait()
    """
    assert "A forked child needs a cache of its own" in python(code)


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("/no/such/folder", "No such file or directory"),
        (os.devnull, "Not a directory"),
        ("", "no file can be made"),
        ("a\0b", "null character"),
        (3, "a str or a Path"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused_at_once(folder, words):
    with pytest.raises(sw.ArgumentError, match=words):
        sw.Cache([LAYER], page_folder=folder)
