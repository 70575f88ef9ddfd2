"""The mechanism by which adapters wrap a host, on a small host of its own."""

import sys
from types import ModuleType

import pytest

import sinkwell as sw
from interrupts import at_every_line
from sinkwell._patching import Target
from targets import assert_unchanged

SOURCE = """
def double(x, *, times=2):
    return x * times

class Box:
    size = property(lambda self: self.held, lambda self, size: setattr(self, "held", size))
"""
DOUBLE = Target("small_host:double", "x, *, times")


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setitem(sys.modules, "small_host", module := ModuleType("small_host"))
    exec(SOURCE, vars(module))
    return module


def plus_one(stock, *args, **kwargs):
    return stock(*args, **kwargs) + 1


def test_a_function_is_wrapped_once_even_after_an_interrupt(host):
    def check(_):
        DOUBLE.wrap(plus_one)
        assert host.double(5, times=3) == 16
        assert_unchanged(DOUBLE)

    assert at_every_line(lambda: exec(SOURCE, vars(host)), lambda _: DOUBLE.wrap(plus_one), check)


def test_a_wrapped_property_keeps_its_setter(host):
    Target("small_host:Box.size").wrap(plus_one)
    box = host.Box()
    box.size = 4
    assert (box.held, box.size) == (4, 5)


def test_a_function_that_has_gone_or_changed_is_named(host):
    host.double = lambda x, times: x * times
    with pytest.raises(AssertionError, match=r"small_host:double now takes \(x, times\)"):
        assert_unchanged(DOUBLE)
    del host.double
    assert not DOUBLE.exists()
    with pytest.raises(sw.Error, match="needs small_host:double, but this release of small_host"):
        DOUBLE.wrap(plus_one)
