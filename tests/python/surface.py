"""The public surface as lines of text. Run this file to record additions in surface.txt.

A line is a signature, or a name with words after a colon. Each stands for a set of promises.
"""

import argparse
import ast
import dis
import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import torch

import sinkwell as sw
from sinkwell.cli.commands import make_parser
from sinkwell.executorch._model import RingModel
from sinkwell.transformers import Drafts

RECORD = Path(__file__).with_suffix(".txt")
NOT_PUBLIC = ("bench", "cli", "native")
# The library makes these, so their constructors are its own affair.
HANDED_OUT = (sw.SavedInfo, sw.Sequence, sw.Step, Drafts, RingModel)
PROTOCOLS = ("__copy__", "__deepcopy__", "__enter__", "__exit__", "__len__")
REQUIRED = "required"


def public_modules():
    names = [each.name for each in pkgutil.iter_modules(sw.__path__)]
    public = [name for name in sorted(names) if name[0] != "_" and name not in NOT_PUBLIC]
    return [sw, *(importlib.import_module(f"sinkwell.{name}") for name in public)]


def parameters(function):
    """As in a `def`, without annotations and `self`."""
    if hasattr(function, "__nb_signature__"):
        text = function.__doc__.splitlines()[0]
    else:
        given = inspect.signature(function).parameters.values()
        text = f"f{inspect.Signature([each.replace(annotation=each.empty) for each in given])}"
    arguments = ast.parse(f"def {text}: ...").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    for group in (arguments.posonlyargs, arguments.args):
        group[:] = [each for each in group if each.arg != "self"]
    return ast.unparse(arguments)


def _attributes(function):
    """Those that a constructor sets."""
    code = dis.get_instructions(function) if inspect.isfunction(function) else ()
    return [each.argval for each in code if each.opname == "STORE_ATTR"]


def _class_lines(name, kind):
    ours = [each for each in kind.__mro__ if each.__module__.startswith("sinkwell")]
    bases = [
        each for each in kind.__mro__[1:-1] if each not in ours or each.__module__ == "sinkwell"
    ]
    yield f"{name}: class" + "".join(
        f" is={each.__name__}" for each in bases if each.__module__ != "abc"
    )
    if kind not in HANDED_OUT and any("__init__" in vars(each) for each in ours):
        yield f"{name}({parameters(kind.__init__)})"
    members = set()
    for each in ours:
        members |= {*vars(each), *inspect.get_annotations(each)}
        members |= {*_attributes(vars(each).get("__init__"))}
    for member in sorted(members):
        value = inspect.getattr_static(kind, member, None)
        if member in PROTOCOLS:
            yield f"{name}.{member}: protocol"
        elif member[0] != "_" and callable(value):
            yield f"{name}.{member}({parameters(value)})"
        elif member[0] != "_":
            yield f"{name}.{member}: attribute" + " settable" * bool(getattr(value, "fset", None))


def _flag_lines(command, parser):
    yield f"sinkwell {command}: command"
    places = iter(range(1, len(parser._actions)))
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction):
            continue
        words = [f"values={1 if action.nargs is None else action.nargs}"]
        words += [f"choice={choice}" for choice in action.choices or ()]
        if action.nargs != 0:
            given = {"default": action.default, "bare": action.const}
            words += [f"{name}={value}" for name, value in given.items() if value is not None]
        for flag in action.option_strings or [f"argument {next(places)}"]:
            yield f"sinkwell {command} {flag}: {' '.join(words + [REQUIRED] * action.required)}"


def current_lines():
    yield "sinkwell.__version__: attribute"
    for module in public_modules():
        yield f"{module.__name__}: module"
        for member in module.__all__:
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            if isinstance(value, type):
                yield from _class_lines(name, value)
            elif callable(value):
                yield f"{name}({parameters(value)})"
            elif not inspect.ismodule(value):
                yield f"{name}: value={value}"
    yield from _class_lines("sinkwell.executorch.replace_cache.result", RingModel)
    stats = sw.PrefixIndex(sw.Cache([sw.Layer(1, 1)])).stats()
    for name, result in {"info": sw.info(), "PrefixIndex.stats": stats}.items():
        yield f"sinkwell.{name}.result: {' '.join(f'key={key}' for key in result)}"
    # Every exported program holds these, in this order.
    arguments = torch.ops.sinkwell.ring_attention.default._schema.arguments
    yield f"torch.ops.sinkwell.ring_attention({', '.join(each.name for each in arguments)})"
    (commands,) = make_parser()._subparsers._group_actions
    for command, parser in commands.choices.items():
        yield from _flag_lines(command, parser)


def _parameter_promises(text):
    arguments = ast.parse(f"def f({text}: ...").body[0].args
    ordered = arguments.posonlyargs + arguments.args
    padding = [None] * (len(ordered) - len(arguments.defaults))
    defaults = padding + arguments.defaults + arguments.kw_defaults
    yield "can be called"
    for place, (each, default) in enumerate(
        zip(ordered + arguments.kwonlyargs, defaults, strict=True)
    ):
        if each in ordered:
            yield f"{each.arg} is argument {place + 1}"
        if each not in arguments.posonlyargs:
            yield f"{each.arg} is a keyword"
        yield (
            f"{each.arg} is {REQUIRED}" if default is None else f"{each.arg}={ast.unparse(default)}"
        )
    if arguments.kwarg:
        yield "takes other keywords"
    if arguments.vararg:
        yield "takes other arguments"


def _promises(lines):
    found = set()
    for line in lines:
        name, is_signature, rest = line.partition("(")
        if is_signature:
            found |= {(name, promise) for promise in _parameter_promises(rest)}
        else:
            name, _, words = line.partition(": ")
            found |= {(name, word) for word in words.split()}
    return found


def breaks(recorded, current):
    """What code that works with the recorded surface could no longer count on."""
    before, after = _promises(recorded), _promises(current)
    known = {name for name, _ in before}
    lost = {each for each in before - after if not each[1].endswith(REQUIRED)}
    demanded = {
        (name, promise)
        for name, promise in after - before
        if promise.endswith(REQUIRED) and (name in known or " ".join(name.split()[:2]) in known)
    }
    return [f"{name}: lost '{promise}'" for name, promise in sorted(lost)] + [
        f"{name}: now '{promise}'" for name, promise in sorted(demanded)
    ]


if __name__ == "__main__":
    lines = list(current_lines())
    if broken := breaks(RECORD.read_text().splitlines(), lines):
        sys.exit("\n".join(["This would break what is public:", *broken]))
    RECORD.write_text("".join(f"{line}\n" for line in lines))
