"""What the adapter wraps in MLX and mlx-lm is as it expects, and is wrapped only when needed."""

import inspect
import pickle

import pytest
from mlx.nn import Module

from driver import python
from sinkwell.mlx import KVCache, _patches
from targets import assert_unchanged, each_target


@each_target(_patches)
def test_the_hosts_function_is_there_with_the_same_parameters(target):
    assert_unchanged(target)


def test_module_has_no_hook_for_new_subclasses_that_sinkwells_would_displace():
    assert "__init_subclass__" not in inspect.getsource(Module)


@pytest.mark.parametrize("make", ["KVCache()", "pickle.loads({pickled!r})"])
def test_the_first_cache_wraps_them_and_an_import_does_not(make):
    code = f"""
        import pickle
        from sinkwell.mlx import KVCache, _patches

        def show():
            targets = _patches.ATTENTION, _patches.FORWARD, _patches.TRIM, _patches.INSERT_PROMPT
            print({{hasattr(each.find(), "__wrapped__") for each in targets}})

        show()
        {make.format(pickled=pickle.dumps(KVCache()))}
        show()
    """
    assert python(code).split() == ["{False}", "{True}"]
