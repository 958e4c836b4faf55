"""The manual's lessons, read from their pages: a question, the cases to try, and the reason."""

import re
import shlex
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt

from simgemm.explore.comparing import entries_of
from simgemm.serve.shelf import as_texts
from simgemm.support import files

_COMMAND = re.compile(r"^simgemm compare (.*)$", re.MULTILINE)
_SECTIONS = {"question": "Before you run it", "why": "Why", "next": "Try next"}


def lessons() -> list[dict[str, Any]]:
    pages = (files.DATA / "docs" / "lessons").glob("[0-9]*-*.md")
    ordered = sorted(pages, key=lambda page: int(page.name.partition("-")[0]))
    return [_lesson(page.read_text("utf-8")) for page in ordered]


def _lesson(page: str) -> dict[str, Any]:
    (title, setting), *rest = (
        part.split("\n", 1) for part in re.split(r"^##? ", page, flags=re.MULTILINE)[1:]
    )
    sections = dict(rest)
    scenario, *words = shlex.split(_COMMAND.findall(page.replace("\\\n", " "))[0], comments=True)
    entries = [entry for flag, text in pairwise(words) if flag == "--vs" for entry in entries_of(text)]
    cases = [{"scenario": each} if isinstance(each, str) else as_texts(each) for each in entries]
    return {
        "title": title,
        "scenario": scenario,
        "setting": _html(setting),
        # As for the command, a single case is compared with the scenario itself.
        "cases": [{}, *cases] if len(cases) == 1 else cases,
        "comparesBits": "--verify" in words,
    } | {name: _html(sections.get(heading, "")) for name, heading in _SECTIONS.items()}


def _html(markdown: str) -> str:
    """Without pictures and links, which lead to files that the server does not offer."""
    reader = MarkdownIt("commonmark", {"html": False}).enable("table")
    for rule in ("link_open", "link_close", "image"):
        reader.add_render_rule(rule, lambda *_: "")
    return str(reader.render(re.sub(r"<!--.*?-->", "", markdown)))
