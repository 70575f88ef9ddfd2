"""The base package needs only NumPy, and whatever needs more names the command that installs it."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

from driver import python

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
MODELS = ("torch", "transformers")
# What each cannot do without.
NEEDS = {
    "sinkwell.distributed": MODELS,
    "sinkwell.executorch": (*MODELS, "executorch"),
    "sinkwell.flash_attn": ("torch",),
    "sinkwell.mlx": ("mlx", "mlx_lm", "safetensors"),
    "sinkwell.paged": ("torch",),
    "sinkwell.transformers": MODELS,
    "bench": ("rich",),
    "bench --plot a.png": ("matplotlib",),
    "chat": (*MODELS, "rich", "chardet"),
    "export model": (*MODELS, "rich", "executorch"),
    "generate hi": (*MODELS, "rich"),
    "needle": (*MODELS, "rich"),
    "perplexity text": (*MODELS, "rich"),
    "perplexity text --plot": ("matplotlib",),
    "plan model": (*MODELS, "rich"),
    "serve": (*MODELS, "rich", "fastapi", "openai", "pydantic", "uvicorn"),
}
CHILD = """
    import contextlib, importlib, io, json, os, sys
    import numpy
    before = set(sys.modules)
    import driver, sinkwell.cli
    driver.attend(*driver.random_qkv())
    with contextlib.redirect_stdout(io.StringIO()):
        assert sinkwell.cli.main(["info"]) == 0
    import sinkwell.cli.check.run, sinkwell.cli.ggml.run
    loaded = [module for name, module in sys.modules.items() if name not in before]
    found = {"imported": [m.__name__.split(".")[0] for m in loaded if getattr(m, "__file__", None)]}

    def complaint(what):
        if what.startswith("sinkwell."):
            try:
                importlib.import_module(what)
            except ModuleNotFoundError as error:
                return str(error)
        with contextlib.redirect_stderr(io.StringIO()) as text:
            assert sinkwell.cli.main(what.split()) == 1
        return text.getvalue()

    for what, modules in json.loads(os.environ["NEEDS"]).items():
        for module in modules:
            sys.modules[module] = None
            found[f"{what} without {module}"] = complaint(what)
            del sys.modules[module]
    print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found():
    return json.loads(python(CHILD, NEEDS=json.dumps(NEEDS)))


def installed_by(extra):
    names = set()
    for requirement in PROJECT["optional-dependencies"][extra]:
        name, inner = re.match(r"([\w-]+)(?:\[(\w+)\])?", requirement).groups()
        names |= installed_by(inner) if name == "sinkwell" else {name.replace("-", "_")}
    return names


def test_the_base_package_imports_only_numpy(found):
    others = set(found["imported"]) - sys.stdlib_module_names
    assert {name for name in others if not name.startswith("_sysconfig")} - {"numpy"} == {
        "driver",
        "sinkwell",
    }


@pytest.mark.parametrize("what", NEEDS)
def test_a_missing_module_is_named_with_an_extra_that_brings_it(found, what):
    for module in NEEDS[what]:
        pattern = rf"needs {module}\. Install it with: pip install 'sinkwell\[(\w+)\]'"
        (extra,) = re.findall(pattern, found[f"{what} without {module}"])
        assert module in installed_by(extra)


def test_every_module_and_command_is_among_those():
    record = Path(__file__).with_name("surface.txt").read_text()
    public = re.findall(r"^(?:sinkwell )?(\S+): (?:module|command)$", record, re.MULTILINE)
    base = {"sinkwell", "sinkwell.borrowed", "sinkwell.llama_cpp", "check", "ggml", "info"}
    assert set(public) == base | {what.split()[0] for what in NEEDS}
