"""The report of a run as plain text."""

from collections.abc import Iterable, Iterator
from typing import Any

from simgemm.analysis.outcome import Outcome
from simgemm.views.captions import case_title
from simgemm.views.report import Section, Share, facts, sections, verdicts
from simgemm.views.text import bar, table, terminal_columns, wrap

_LABEL_COLUMNS = 7


def summary(result: Outcome, width: int | None = None) -> str:
    width = width or terminal_columns()
    blocks = [
        case_title(result),
        _labelled(facts(result), width),
        *(_section(section, width) for section in sections(result)),
        _labelled(verdicts(result), width),
    ]
    return "\n\n".join(blocks)


def _labelled(lines: Iterable[tuple[str, str]], width: int) -> str:
    return table([(label.ljust(_LABEL_COLUMNS), text) for label, text in lines], width=width)


def _section(section: Section, width: int) -> str:
    rows = table([list(_cells(row)) for row in section.rows], section.header, indent=2, width=width)
    note = [f"  {line}" for line in wrap(section.note, width - 2) if line]
    return "\n".join([section.title, rows, *note])


def _cells(row: Iterable[Any]) -> Iterator[Any]:
    for cell in row:
        yield from (f"{cell:.1%}", bar(cell)) if isinstance(cell, Share) else (cell,)
