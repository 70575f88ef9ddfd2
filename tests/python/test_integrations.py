"""Building a plug-in, with a made-up one that needs no compiling."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import sinkwell as sw
from sinkwell import _integrations
from sinkwell._integrations import built

PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(word NONE)
if(NOT WORD)
  message(FATAL_ERROR "no word was given")
endif()
file(WRITE ${PROJECT_BINARY_DIR}/word ${WORD})
install(FILES ${PROJECT_BINARY_DIR}/word DESTINATION .)
"""


@pytest.fixture(autouse=True)
def prefix(tmp_path, monkeypatch):
    prefix = tmp_path / "the prefix"
    source = prefix / "share/sinkwell/integrations/word"
    source.mkdir(parents=True)
    (source / "CMakeLists.txt").write_text(PROJECT)
    monkeypatch.setattr(_integrations, "PREFIX", prefix)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return prefix


def test_racing_builds_leave_one_whole_folder(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        (folder,) = set(pool.map(lambda _: built("word", {"WORD": "a"}), range(3)))
    assert (folder / "word").read_text() == "a"
    assert list((tmp_path / "sinkwell").iterdir()) == [folder]


def test_it_is_built_again_only_when_something_has_changed(prefix):
    first = built("word", {"WORD": "a"})
    (first / "word").write_text("kept")
    assert (built("word", {"WORD": "a"}) / "word").read_text() == "kept"
    assert (built("word", {"WORD": "b"}) / "word").read_text() == "b"
    assert (built("word", {"WORD": "a"}, ["2.0"]) / "word").read_text() == "a"
    (prefix / "libsinkwell.a").write_text("another release")
    assert (built("word", {"WORD": "a"}) / "word").read_text() == "a"


def test_a_failure_shows_its_cause_and_leaves_nothing(tmp_path):
    with pytest.raises(sw.Error, match="no word was given"):
        built("word", {})
    assert not list((tmp_path / "sinkwell").iterdir())


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setattr(_integrations, "COMPILERS", ("no-such-compiler",))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(sw.Error, match=r"no C\+\+ compiler"):
        built("word", {"WORD": "a"})


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "sinkwell").touch()
    with pytest.raises(sw.Error, match="Set XDG_CACHE_HOME"):
        built("word", {"WORD": "a"})
