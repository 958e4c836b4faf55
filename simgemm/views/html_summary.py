"""The report of a run as HTML. Every name in it is escaped, as any may come from a user's file."""

from html import escape
from typing import Any

from simgemm.analysis.outcome import Outcome
from simgemm.views.report import Section, Share, facts, sections, verdicts
from simgemm.views.text import cell_text, is_number

# Jupyter would put the text to the right.
_LEFT = 'style="text-align:left"'


def facts_html(result: Outcome) -> str:
    rows = (
        f"<tr><th {_LEFT}>{escape(label)}</th><td {_LEFT}>{escape(text)}</td></tr>"
        for label, text in (*facts(result), *verdicts(result))
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def sections_html(result: Outcome) -> str:
    return "".join(map(_section, sections(result)))


def _section(section: Section) -> str:
    header = "".join(f"<th>{escape(str(name))}</th>" for name in section.header or ())
    wordy = {at for row in section.rows for at, value in enumerate(row) if not is_number(cell_text(value))}
    body = ("".join(_cell(value, at in wordy) for at, value in enumerate(row)) for row in section.rows)
    rows = "".join(f"<tr>{cells}</tr>" for cells in (header, *body) if cells)
    note = f"<p>{escape(section.note)}</p>" if section.note else ""
    return f"<section><h3>{escape(section.title)}</h3><table>{rows}</table>{note}</section>"


def _cell(value: Any, among_words: bool) -> str:
    if isinstance(value, Share):
        return f'<td class="number">{value:.1%}</td><td><meter value="{value:.3f}"></meter></td>'
    return f'<td class="{"words" if among_words else "number"}">{escape(cell_text(value))}</td>'
