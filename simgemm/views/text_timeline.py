"""The pipes over time in plain ASCII, as wide as the terminal."""

import math

import numpy as np

from simgemm.analysis.outcome import Outcome
from simgemm.numerics.formats import Array
from simgemm.support.integers import whole_number
from simgemm.views.captions import core_title, folded_note
from simgemm.views.lanes import STATE_NAMES, WORKING, Lanes, Spans
from simgemm.views.selection import Selection, Window, close_up, most_ops
from simgemm.views.text import number_text, terminal_columns, wrap

MAX_CORES = 256
MAX_WIDTH = 10_000
# One for each state. Work is heavy and waiting is light.
_MARKS = "#.-~^:,_"
_LEAST_COLUMNS_PER_OP = 2
_CLOSE_UP_COLUMNS_PER_OP = 4
_TICK_COLUMNS = 12


def text_timeline(result: Outcome, selection: Selection, width: int | None = None) -> str:
    trace, width = result.trace, whole_number(width, "width", MAX_WIDTH) if width else terminal_columns()
    lanes, window = Lanes(trace), selection.window(trace)
    names = [trace.pipe_names[pipe] for pipe in lanes.pipes]
    margin = max(map(len, names)) + 2
    columns = max(width - margin - 2, 10)
    by_core = {
        core: [lanes.spans(core, pipe) for pipe in lanes.pipes]
        for core in selection.cores_or_last(trace, MAX_CORES)
    }
    every = [spans for own in by_core.values() for spans in own]
    crowded = most_ops(every, window) * _LEAST_COLUMNS_PER_OP > columns
    panels = [("Timeline", window, crowded)]
    if crowded:
        panels.append(("Close-up", close_up(every, window, columns // _CLOSE_UP_COLUMNS_PER_OP), False))

    lines: list[str] = []
    used: set[str] = set()
    scale = selection.cycles_per_unit(trace)
    for title, (since, until), in_shares in panels:
        edges = np.linspace(since, until, columns + 1)
        unit, step = selection.unit, number_text((until - since) / columns / scale, 2)
        for core, own in by_core.items():
            lines += wrap(
                f"{title} of {core_title(trace, core)}, in {unit}; a column is {step} {unit}", width
            )
            for name, spans in zip(names, own, strict=True):
                marks = _in_shares(spans, edges) if in_shares else _op_by_op(spans, edges, lanes, core)
                lines.append(f"{name:>{margin - 1}} |{marks}|")
                used.update(marks)
            ruler = _ruler((since / scale, until / scale), columns)
            lines += [(" " * (margin + 1) + line).rstrip() for line in ruler] + [""]
    return "\n".join(lines + _key(used, width) + (wrap(note, width) if (note := folded_note(trace)) else []))


def _shares(spans: Spans, edges: Array) -> Array:
    """With a last row for the time after the lane's last op."""
    shares = spans.shares(edges, len(STATE_NAMES))
    return np.vstack((shares, 1 - shares.sum(axis=0)))


def _in_shares(spans: Spans, edges: Array) -> str:
    """Each state gets its share of the columns, even if it never has most of one."""
    owed, marks = np.zeros(len(STATE_NAMES) + 1), ""
    for column in _shares(spans, edges).T:
        owed += column
        state = int(np.argmax(np.where(column > 1e-9, owed, -np.inf)))
        owed[state] -= 1
        marks += (_MARKS + " ")[state]
    return marks


def _op_by_op(spans: Spans, edges: Array, lanes: Lanes, core: int) -> str:
    """Each column shows what fills most of it, but a short op still gets the column of its middle."""
    work = spans.take(spans.state == WORKING).within(edges[0], edges[-1])
    states = _shares(spans, edges).argmax(axis=0)
    states[np.minimum(np.searchsorted(edges, (work.since + work.until) / 2, "right"), len(states)) - 1] = (
        WORKING
    )
    marks = [(_MARKS + " ")[state] for state in states]
    for column in np.flatnonzero(states == WORKING):
        row = work.row[
            np.argmax(np.minimum(work.until, edges[column + 1]) - np.maximum(work.since, edges[column]))
        ]
        marks[column] = str(lanes.slot[row] % 10) if lanes.trace.core[row] == core else "x"
    return "".join(marks)


def _ruler(window: Window, columns: int) -> tuple[str, str]:
    since, until = window
    column = (until - since) / columns
    power = 10 ** math.floor(math.log10(column * _TICK_COLUMNS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= column * _TICK_COLUMNS)
    ticks = labels = ""
    for count in range(math.ceil(since / step), math.floor(until / step) + 1):
        at, label = int((count * step - since) / column), f"{count * step:.12g}"
        if at + len(label) <= columns + 1 and (not labels or len(labels) < at):
            ticks, labels = ticks.ljust(at) + "'", labels.ljust(at) + label
    return ticks, labels


def _key(used: set[str], width: int) -> list[str]:
    meanings = dict(zip(_MARKS, STATE_NAMES, strict=True)) | {"x": "another core's op"}
    entries = ["0-9 working, on that slot"] * any(map(str.isdigit, used))
    entries += [f"{mark * 3} {meaning}" for mark, meaning in meanings.items() if mark in used]
    lines = [""]
    for entry in entries:
        if lines[-1] and len(lines[-1]) + len(entry) > width:
            lines.append("")
        lines[-1] += f"{entry}   "
    return [line.rstrip() for line in lines]
