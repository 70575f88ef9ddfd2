"""What the pages point to exists, and what is public is on a page."""

import argparse
import ast
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import sinkwell
from docs.pages import PAGES, ROOT, anchors, blocks, code, links
from sinkwell.cli.commands import make_parser

ALL_CODE = "\n".join(text for page in PAGES for text in code(page))


def local_links(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            path = (ROOT / page).parent / link.path if link.path else ROOT / page
            yield path.resolve().relative_to(ROOT.resolve()).as_posix(), link.fragment


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert [
        (target, anchor)
        for target, anchor in local_links(page)
        if not (ROOT / target).exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - {target for target, _ in local_links("README.md")} == {"README.md"}


def test_no_block_is_in_a_language_that_would_be_passed_over():
    checked = {"python", "c", "cpp", "sh", "console"}
    assert {block.language for block in blocks()} - checked <= {"cmake", "mermaid", "text"}


def test_paths_in_the_source_exist():
    folders = "bench|cmake|examples|include|integrations|python|src|tests|tools"
    paths = re.findall(rf"(?<![\w/.}}-])(?:{folders})/[\w./]*", ALL_CODE)
    assert "src/core/rule.h" in paths
    # A name in capitals is the reader's to choose.
    assert [path for path in paths if not (ROOT / re.split("[A-Z]{2}", path)[0]).exists()] == []


def test_make_targets_exist():
    makefile = (ROOT / "Makefile").read_text()
    named = set(re.findall(r"^make ([a-z][\w-]*)", ALL_CODE, re.MULTILINE))
    assert "demo" in named
    rules = "|".join(re.findall(r"^([\w%-]+):", makefile, re.MULTILINE)).replace("%", ".+")
    assert [target for target in named if not re.fullmatch(rules, target)] == []


def test_every_public_python_name_is_in_the_reference():
    names = {
        name
        for path in Path(sinkwell.__file__).parent.rglob("*.py")
        for found in re.findall(r"^__all__ = (\[.*?\])", path.read_text(), re.MULTILINE | re.DOTALL)
        for name in ast.literal_eval(found)
    }
    assert {"Cache", "SinkwellCache"} <= names
    assert names - set(re.findall(r"\w+", "\n".join(code("docs/reference/python.md")))) == set()


def test_every_flag_is_on_a_page():
    (commands,) = (
        action
        for action in make_parser()._actions
        if isinstance(action, argparse._SubParsersAction)
    )
    named = {"--help", *re.findall(r"(?<![\w-])--?[\w-]+", ALL_CODE)}
    assert [
        (command, action.option_strings)
        for command, parser in commands.choices.items()
        for action in parser._actions
        if action.option_strings and named.isdisjoint(action.option_strings)
    ] == []
