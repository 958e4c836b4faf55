"""The manual's pages, and the examples and links in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_FILE_LINE = re.compile(r"# file: (\S+)\n")


class Block(NamedTuple):
    language: str
    text: str
    line: int
    file: str | None


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for fence in _FENCE.finditer(text):
        body = re.sub(f"(?m)^{fence[1]}", "", fence[3])
        named = _FILE_LINE.match(body)
        line = text.count("\n", 0, fence.start(3)) + 1
        yield Block(fence[2], body[named.end() :] if named else body, line, named and named[1])


def saved_file(page, name):
    return next(block.text for block in blocks(ROOT / page) if block.file == name)


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
