"""What is public stays, and nothing else looks public."""

import inspect
import pickle

import pytest

import sinkwell as sw
from surface import RECORD, breaks, current_lines, public_modules


def test_nothing_has_left_the_surface_or_changed_incompatibly():
    assert breaks(RECORD.read_text().splitlines(), current_lines()) == []


def test_additions_are_recorded():
    advice = "If this is to be public for ever, record it: python tests/python/surface.py"
    assert list(current_lines()) == RECORD.read_text().splitlines(), advice


@pytest.mark.parametrize(
    ("before", "after", "is_broken"),
    [
        ("f(a)", "g(a)", True),
        ("f(a)", "f(b)", True),
        ("f(a, b)", "f(b, a)", True),
        ("f(a)", "f(*, a)", True),
        ("f(a)", "f(a, /)", True),
        ("f(a=1)", "f(a=2)", True),
        ("f(a=1)", "f(a)", True),
        ("f(a)", "f(a, *, b)", True),
        ("f(**more)", "f()", True),
        ("s run --x: choice=a choice=b", "s run --x: choice=a", True),
        ("s run: command", "s run: command\ns run --x: values=1 required", True),
        ("f(a)", "f(a=1, b=2, *, c=3)\ng(a)", False),
        ("f(*, a, b)", "f(b, *, a)", False),
        ("s run --x: choice=a required", "s run --x: choice=a choice=b", False),
    ],
)
def test_a_break_is_told_from_an_addition(before, after, is_broken):
    assert bool(breaks(before.splitlines(), after.splitlines())) == is_broken


@pytest.mark.parametrize("module", public_modules(), ids=lambda module: module.__name__)
def test_a_module_shows_only_what_it_exports_and_its_classes_bear_its_name(module):
    for name, value in vars(module).items():
        if name in module.__all__:
            assert not isinstance(value, type) or value.__module__ == module.__name__
        elif not name.startswith("_"):
            assert inspect.ismodule(value), name
            assert value.__name__ == f"{module.__name__}.{name}"


def test_pickles_name_no_private_module():
    values = [sw.Layer(1, 2, rope=sw.Rope()), sw.Tree([-1]), sw.CapacityError("full", 1)]
    assert b"sinkwell._" not in pickle.dumps(values)


def test_the_version_is_the_librarys():
    assert sw.__version__ == sw.info()["version"]
