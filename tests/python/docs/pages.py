"""The manual's pages, and what they hold."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]
NOT_RUN = re.compile(r"<!-- not run: \S.* -->\s*")


@dataclass(frozen=True)
class Block:
    page: str
    line: int  # of the opening fence, from 1
    language: str
    text: str
    runs: bool

    def __str__(self):
        return f"{self.page}:{self.line}"


@functools.cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def _inline(page, *kinds):
    return [part for token in _tokens(page) for part in token.children or () if part.type in kinds]


def blocks(*languages, pages=PAGES):
    """The fenced blocks in these languages, or in any."""
    return [
        Block(page, fence.map[0] + 1, fence.info, fence.content, not NOT_RUN.match(before.content))
        for page in pages
        for before, fence in zip(_tokens(page), _tokens(page)[1:], strict=False)
        if fence.type == "fence" and (not languages or fence.info in languages)
    ]


def code(page):
    """All that is set as code, in blocks and in the text."""
    spans = [part.content for part in _inline(page, "code_inline")]
    return spans + [block.text for block in blocks(pages=[page])]


def links(page):
    return [
        part.attrGet("href") or part.attrGet("src") for part in _inline(page, "link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them from the headings."""
    return {
        re.sub(r"[^\w\- ]", "", title.content).lower().replace(" ", "-")
        for opening, title in zip(_tokens(page), _tokens(page)[1:], strict=False)
        if opening.type == "heading_open"
    }
