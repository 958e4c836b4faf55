"""The report of a run as HTML. Every name in it is escaped, as any may come from a user's file."""

from collections.abc import Iterable
from html import escape
from typing import Any

from simgemm.result import Result
from simgemm.views.report import Section, Share, facts, sections, verdicts
from simgemm.views.text import cell_text, is_number

# Jupyter would put the text to the right.
_LEFT = 'style="text-align:left"'


def facts_html(result: Result) -> str:
    rows = (
        f"<tr><th {_LEFT}>{escape(label)}</th><td {_LEFT}>{escape(text)}</td></tr>"
        for label, text in (*facts(result), *verdicts(result))
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def sections_html(result: Result) -> str:
    return "".join(map(_section, sections(result)))


def _section(section: Section) -> str:
    header = "".join(f"<th>{escape(str(name))}</th>" for name in section.header or ())
    rows = "".join(f"<tr>{cells}</tr>" for cells in (header, *map(_cells, section.rows)) if cells)
    note = f"<p>{escape(section.note)}</p>" if section.note else ""
    return f"<section><h3>{escape(section.title)}</h3><table>{rows}</table>{note}</section>"


def _cells(row: Iterable[Any]) -> str:
    return "".join(map(_cell, row))


def _cell(value: Any) -> str:
    if isinstance(value, Share):
        return f'<td class="number">{value:.1%}</td><td><meter value="{value:.3f}"></meter></td>'
    text = cell_text(value)
    return f'<td class="{"number" if is_number(text) else "words"}">{escape(text)}</td>'
