"""Runs each page's examples in order, in an empty folder.

Python blocks share one namespace. In a sh block, each `simgemm ...` line must exit with 0, or with N if
it ends in `# exits with N`. A block whose first line is `# file: NAME` is saved, without that line, instead.
"""

import re
import shlex
from pathlib import Path

import pytest
from manual import PAGES, blocks, name_of

SLOW_PAGES = set()
"""Pages, such as "docs/explore.md", that only `make test-full` runs."""


def commands(block):
    for line in block.text.replace("\\\n", " ").splitlines():
        # A server does not end by itself. tests/views runs that.
        if line.startswith("simgemm ") and not line.startswith("simgemm serve"):
            expected = re.search(r"# exits with (\d)", line)
            yield line, int(expected[1]) if expected else 0


def run_command(cli, line, status):
    words = shlex.split(line, comments=True)[1:]
    target = None
    if words[-2:-1] == [">"]:
        *words, _, target = words
    outcome = cli(*words)
    assert outcome.status == status, f"{line}\n{outcome.out}{outcome.err}"
    if target:
        Path(target).write_text(outcome.out, encoding="utf-8")


def has_examples(page):
    return any(block.language in ("python", "sh") for block in blocks(page))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.full] * (name_of(page) in SLOW_PAGES))
        for page in filter(has_examples, PAGES)
    ],
)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            # Padded, so that a traceback gives the line of the page.
            exec(compile("\n" * (block.line - 1) + block.text, page, "exec"), namespace)
        elif block.language == "sh":
            for line, status in commands(block):
                run_command(cli, line, status)
