"""Compares what an adapter patches with the host that is installed."""

import ast
import inspect

import pytest

from sinkwell._patching import Target


def each_target(module):
    targets = [each for each in vars(module).values() if isinstance(each, Target)]
    assert targets
    return pytest.mark.parametrize("target", targets, ids=lambda target: target.path)


def assert_unchanged(target):
    found = target.find()
    if target.parameters is not None:
        now = parameters_of(found.fget if isinstance(found, property) else found)
        assert now == target.parameters, f"{target.path} now takes ({now})"


def parameters_of(function):
    """Without types and defaults."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):  # nanobind's has its signature in its docstring
        arguments = ast.parse(f"def {function.__doc__.splitlines()[0]}: ...").body[0].args
        keywords = ["*", *(each.arg for each in arguments.kwonlyargs)]
        return ", ".join([*(each.arg for each in arguments.args), *keywords])
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    return str(inspect.Signature(bare))[1:-1]
