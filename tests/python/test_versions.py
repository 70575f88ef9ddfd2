"""A host of a release that does not work is named at import, with the releases that do."""

import pickle
import re
import sys
import tomllib
import warnings
from pathlib import Path

import pytest

import sinkwell as sw
from driver import python
from sinkwell._extras import HOSTS, require_extra

ROOT = Path(__file__).parents[2]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a release first on the path. Unless it is a checkout, importing it fails."""

    def install(module, version, checkout=False):
        (tmp_path / module).mkdir()
        source = f"__version__ = {version!r}" if checkout else "import what_it_lacks"
        (tmp_path / module / "__init__.py").write_text(source)
        if not checkout:
            (record := tmp_path / f"{module}-0.dist-info").mkdir()
            (record / "METADATA").write_text(f"Name: {module}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, module, None)  # so that whatever is there now comes back
        del sys.modules[module]

    return install


@pytest.mark.parametrize("checkout", [False, True])
@pytest.mark.parametrize(
    ("module", "version", "wanted"),
    [
        ("transformers", "4.57.6", "transformers>=5.24,<6"),
        ("transformers", "5.3.0", "transformers>=5.24,<6"),
        ("transformers", "5.23.0", "transformers>=5.24,<6"),
        ("torch", "2.3.1+cpu", "torch>=2.6,<3"),
        ("mlx_lm", "0.31.3", "mlx-lm>=0.32,<1"),
        ("mlx", "0.26.5", "mlx>=0.32.1,<1"),
        ("executorch", "1.5.0", "executorch>=1.5.1,<2"),
    ],
)
def test_a_release_that_cannot_work_is_refused(install, module, version, wanted, checkout):
    install(module, version, checkout)
    words = rf"this is \S+ {re.escape(version)}\. .* pip install '{wanted}'"
    with pytest.raises(ImportError, match=words) as raised:
        require_extra("it", "extra", [module])
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), sw.Error)


@pytest.mark.parametrize(
    ("module", "version"),
    [
        ("transformers", "5.24.0.dev0"),
        ("transformers", "5.100.0"),
        ("torch", "2.6.0a0+git1234567"),
        ("torch", "2.16.0+cu130"),
        ("mlx", "0.32.1.dev20261001+abc"),
        ("executorch", "1.10"),
        ("executorch", "unknown"),
    ],
)
def test_any_build_of_a_release_in_the_range_passes(install, module, version):
    install(module, version)
    with warnings.catch_warnings(action="error"):
        require_extra("it", "extra", [module])


@pytest.mark.parametrize(
    ("module", "version", "verdict"),
    [
        ("transformers", "6.0.0.dev0", "is untested"),
        ("torch", "2.4.0", "works only in part"),
        ("mlx", "0.32.0", "works only in part"),
    ],
)
def test_a_release_that_may_work_gets_a_warning(install, module, version, verdict):
    install(module, version)
    with pytest.warns(UserWarning, match=f"{version}, which {verdict}"):
        require_extra("it", "extra", [module])


def test_each_adapter_and_command_asks_before_it_imports_its_host(install, tmp_path):
    for module in HOSTS:
        install(module, "0.1")
    code = """
        import importlib, sys, sinkwell.cli
        for name in "distributed executorch flash_attn mlx paged transformers".split():
            try:
                importlib.import_module(f"sinkwell.{name}")
            except ImportError as error:
                print(error)
        sys.stderr = sys.stdout
        assert sinkwell.cli.main(["generate", "hi"]) == 1
    """
    said = python(code, PYTHONPATH=f"{tmp_path}:{Path(sw.__file__).parents[1]}").splitlines()
    assert [bool(re.search(r"but this is \S+ 0\.1\.", line)) for line in said] == [True] * 7


@pytest.mark.parametrize("module", HOSTS)
def test_the_extras_and_the_docs_give_the_same_range(module):
    name, releases = module.replace("_", "-"), HOSTS[module]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    ranges = set(re.findall(rf"'{name}(?:\[cpu\])?>=(.*?)'", str(extras)))
    assert ranges in ({releases.oldest}, {f"{releases.oldest},<{releases.major}"})
    row = f"| {name} | {releases.oldest} to before {releases.major} | {releases.partly} |"
    assert row in (ROOT / "docs/guide/installing.md").read_text()
