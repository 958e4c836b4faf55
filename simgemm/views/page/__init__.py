"""The interactive report: one HTML file that holds its style, its scripts and its data."""

import json
from html import escape
from importlib.resources import files as package_files
from pathlib import Path
from string import Template

from simgemm.analysis.outcome import Outcome
from simgemm.support import writing
from simgemm.views.captions import case_title
from simgemm.views.excerpt import excerpt
from simgemm.views.html_summary import facts_html, sections_html
from simgemm.views.page.data import page_data
from simgemm.views.selection import Selection

MAX_OPS = 150_000
MAX_BYTES = 10_000_000
WORKBENCH_SCRIPTS = ("run.js", "timeline.js", "chip.js", "player.js", "pointing.js", "workbench.js")


def write_page(result: Outcome, path: Path, selection: Selection, force: bool = False) -> list[str]:
    """Returns notes on what the page leaves out."""
    most_ops = MAX_OPS
    while True:
        part = excerpt(result.trace, selection, most_ops)
        page = Template(asset("page.html")).substitute(
            title=escape(case_title(result)),
            notes="".join(f'<p class="note">{escape(note)}</p>' for note in part.notes),
            facts=facts_html(result),
            sections=sections_html(result),
            style=asset("page.css"),
            # Without a "<", no name can close the script element.
            data=json.dumps(page_data(result, part, selection.unit)).replace("<", "\\u003c"),
            workbench=asset("workbench.html"),
            script="\n".join(map(asset, (*WORKBENCH_SCRIPTS, "saved.js"))),
        )
        most_ops = int(part.kept.sum()) * 2 // 3
        if len(content := page.encode()) < MAX_BYTES or not most_ops:
            break
    with writing.replacing(path, writing.PAGE, force) as draft:
        draft.write_bytes(content)
    return part.notes


def asset(name: str) -> str:
    return (package_files(__name__) / name).read_text(encoding="utf-8")
