"""The occupancy plot: a lane for each pipe, ops coloured by slot, and each wait with its cause."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simgemm.analysis.outcome import Outcome
from simgemm.operators.operator import AXES
from simgemm.views import style
from simgemm.views.captions import (
    FOLDED_NOTE,
    case_title,
    core_title,
    op_subject,
    race_text,
    shown_time_text,
    speed_text,
    summed_axis,
)
from simgemm.views.lanes import SEMAPHORE_STATES, STATE_NAMES, WORKING, Lanes, Spans, phase_ends
from simgemm.views.plots import parts
from simgemm.views.plots.panels import lane_panels
from simgemm.views.selection import Selection, Window, close_up, most_ops

MAX_CORES = 16
_MOST_OPS_DRAWN = 200
_CLOSE_UP_OPS = 40
_LANE_INCHES = 0.46
_FOREIGN = "#A8A8A8"


def _label_columns() -> float:
    """How many characters of a label of the usual size would span the axes, beside the lanes' names."""
    return 170 - style.scaled(25)


def draw(result: Outcome, selection: Selection) -> Figure:
    painter, window = _Painter(result, selection), selection.window(result.trace)
    detail = close_up(painter.spans, window, _CLOSE_UP_OPS) if painter.is_crowded(window) else None
    height = 1.3 + (len(painter.names) * _LANE_INCHES + 0.6) * (2 if detail else 1)
    with style.styled_figure(parts.WIDTH_INCHES, style.scaled(height)) as figure:
        axes = lane_panels(
            figure, painter.names, result.trace, selection, window, detail, painter.shares, painter.each_op
        )
        painter.busy_labels(axes)
        parts.heading(figure, result, selection, result.bound)
        parts.legend(figure, _legend([painter]))
    return figure


def draw_several(results: Sequence[Outcome], labels: Sequence[str], selection: Selection) -> Figure:
    """One timeline above another, on the same axis."""
    painters = [_Painter(result, selection) for result in results]
    traces = [result.trace for result in results]
    selection.window(*traces)
    # The window is in microseconds, which are other numbers of cycles at each clock.
    ends = [
        np.minimum(
            np.array([selection.since_us, selection.until_us]) * trace.program.arch.clock_mhz, trace.cycles
        )
        / painter.scale
        for trace, painter in zip(traces, painters, strict=True)
    ]
    shown = np.array([min(since for since, until in ends if since < until), np.max(ends)])
    heights = [len(painter.names) * _LANE_INCHES + 0.4 for painter in painters]
    with style.styled_figure(parts.WIDTH_INCHES, style.scaled(1.3 + sum(heights))) as figure:
        panels = figure.subplots(len(results), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, painter, result, label in zip(panels, painters, results, labels, strict=True):
            since, until = shown * painter.scale
            crowded = painter.is_crowded((since, until))
            (painter.shares if crowded else painter.each_op)(axes, (since, until))
            parts.lane_axis(axes, painter.names)
            parts.time_axis(
                axes, shown[0], shown[1], parts.time_label(selection, *traces) * (axes is panels[-1])
            )
            parts.mark_repeats(axes, result.trace, selection, (since, until))
            painter.busy_labels(axes)
            axes.axvline(result.trace.cycles / painter.scale, color=style.INK, linewidth=0.8, linestyle="--")
            note = " (heights are shares of the time)" if crowded else ""
            part = shown_time_text(result.trace) if result.trace.repeats else ""
            lines = filter(
                None, [f"{label}: {speed_text(result, selection.unit)}{note}", part, race_text(result)]
            )
            text = axes.set_title("\n".join(lines), fontsize=style.scaled(9), wrap=True)
            if result.races:
                text.set_color(style.RED)
        titles = {case_title(result) for result in results}
        folded = FOLDED_NOTE * any(trace.folded for trace in traces)
        if any(trace.repeats for trace in traces):
            folded += " So compare the times in the titles, not the lengths."
        parts.title(figure, titles.pop() if len(titles) == 1 else "Timelines on one axis", folded)
        parts.legend(figure, _legend(painters))
    return figure


class _Painter:
    """Draws one result's lanes, and remembers what the legend must explain."""

    def __init__(self, result: Outcome, selection: Selection) -> None:
        trace = self.trace = result.trace
        self.lanes, self.scale = Lanes(trace), selection.cycles_per_unit(trace)
        self.cores = selection.cores_or_last(trace, MAX_CORES)
        self.places = [(core, pipe) for core in self.cores for pipe in self.lanes.pipes]
        self.spans = [self.lanes.spans(*place) for place in self.places]
        self.names = [
            (f"core {core}  " if len(self.cores) > 1 else "")
            + trace.pipe_names[pipe]
            + (" (shared)" if self.lanes.sharers(pipe) > 1 else "")
            for core, pipe in self.places
        ]
        self._busy = [result.pipes[trace.pipe_names[pipe]].busy for _, pipe in self.places]
        self.slots: set[int] = set()
        self.states: set[int] = set()
        self.has_latency = self.has_foreign = False

    def is_crowded(self, window: Window) -> bool:
        return most_ops(self.spans, window) > _MOST_OPS_DRAWN

    def busy_labels(self, axes: Axes) -> None:
        """Each pipe's figure from the report, which is a mean over the cores."""
        if len(self.cores) == 1:
            right = axes.secondary_yaxis("right")
            right.set_yticks(range(len(self._busy)), [f"{busy:.0%}" for busy in self._busy])
            right.set_ylabel("busy (mean of cores)", color=style.GREY, fontsize=style.scaled(8))
            right.tick_params(length=0, pad=6)
            right.spines[:].set_visible(False)

    def shares(self, axes: Axes, window: Window) -> None:
        # Intervals that hold several ops each show a steady pace as steady.
        edges = np.linspace(*window, min(parts.BINS, most_ops(self.spans, window) // 8) + 1)
        for height, spans in enumerate(self.spans):
            shares = spans.shares(edges, len(STATE_NAMES))
            parts.stack(axes, edges / self.scale, shares, parts.STATE_LOOKS, height + 0.4, height - 0.4)
            self.states.update(parts.visible_states(shares))
        self._name_cores(axes)
        self._name_phases(axes, window)

    def each_op(self, axes: Axes, window: Window) -> None:
        column_cycles = style.scaled(window[1] - window[0]) / _label_columns()
        for height, ((core, _), spans) in enumerate(zip(self.places, self.spans, strict=True)):
            spans = spans.within(*window)
            self._waits(axes, spans.take(spans.state != WORKING), height, column_cycles)
            self._work(axes, spans.take(spans.state == WORKING), height, core, column_cycles)
        self._name_cores(axes)
        self._name_phases(axes, window)

    def _name_phases(self, axes: Axes, window: Window) -> None:
        edges = np.clip(np.append(0, phase_ends(self.trace)), *window)
        if np.count_nonzero(np.diff(edges)) < 2:
            return
        names = {}
        for phase, since, until in zip(self.trace.program.phases, edges, edges[1:], strict=False):
            if window[0] < since < window[1]:
                axes.axvline(since / self.scale, color=style.GREY, linewidth=0.8, linestyle=":")
            if (until - since) / (window[1] - window[0]) * _label_columns() > style.scaled(
                len(phase.name) * 0.7
            ):
                names[(since + until) / 2 / self.scale] = phase.name
        top = axes.secondary_xaxis("top")
        top.set_xticks(list(names), list(names.values()))
        top.tick_params(length=0, labelsize=style.scaled(7), labelcolor=style.GREY, pad=1)
        top.spines[:].set_visible(False)

    def _name_cores(self, axes: Axes) -> None:
        if len(self.cores) == 1:
            axes.set_ylabel(core_title(self.trace, self.cores[0]).replace(" (", "\n("), color=style.GREY)
        for number in range(1, len(self.cores)):
            axes.axhline(number * len(self.lanes.pipes) - 0.5, color=style.GREY, linewidth=0.6)

    def _waits(self, axes: Axes, waits: Spans, height: int, column_cycles: float) -> None:
        for state in np.unique(waits.state).tolist():
            own = waits.take(waits.state == state)
            times = own.since / self.scale, own.until / self.scale
            axes.add_collection(
                parts.rectangles(*times, height - 0.2, height + 0.2, **parts.STATE_LOOKS[state])
            )
            if np.sum(own.until - own.since) > 0.3 * column_cycles:
                self.states.add(state)
        for since, until, state, row in zip(*waits, strict=True):
            name = f"until {self.trace.reason_name(self.trace.reason[row])}"
            if state in SEMAPHORE_STATES and until - since > (len(name) + 3) * column_cycles:
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                self._label(axes, (since + until) / 2, height, name, bbox=backing)

    def _work(self, axes: Axes, work: Spans, height: int, core: int, column_cycles: float) -> None:
        trace, scale = self.trace, self.scale
        own, slots = trace.core[work.row] == core, self.lanes.slot[work.row]
        colours = [
            style.SLOT_COLOURS[slot % len(style.SLOT_COLOURS)] if is_own else _FOREIGN
            for slot, is_own in zip(slots, own, strict=True)
        ]
        # A white edge parts neighbours, but would swallow a narrow op.
        wide = work.until - work.since > 0.35 * column_cycles
        edges = ["white" if is_wide else colour for is_wide, colour in zip(wide, colours, strict=True)]
        times = work.since / scale, work.until / scale
        look = {"facecolors": colours, "edgecolors": edges, "linewidths": 0.4}
        axes.add_collection(parts.rectangles(*times, height - 0.32, height + 0.32, **look))
        late = trace.end[work.row] - work.until > 0.5 * column_cycles
        axes.hlines(
            np.full(late.sum(), height + 0.39),
            times[1][late],
            trace.end[work.row[late]] / scale,
            color=style.INK,
            linewidth=0.8,
        )
        if len(work.row) <= _CLOSE_UP_OPS:
            arrivals = trace.end[work.row[late]] / scale
            dots = [colour for colour, is_late in zip(colours, late, strict=True) if is_late]
            axes.scatter(arrivals, np.full(len(dots), height + 0.39), 9, dots, zorder=3, linewidths=0)
        self.slots.update(slots[own].tolist())
        self.has_latency |= bool(late.any())
        self.has_foreign |= not own.all()
        for since, until, _, row, colour in zip(*work, colours, strict=True):
            room = (until - since) / column_cycles - 0.6
            if label := next((text for text in self._op_labels(row) if len(text) <= room), ""):
                self._label(axes, (since + until) / 2, height, label, color=parts.ink_on(colour))

    def _op_labels(self, row: int) -> list[str]:
        """Longest first."""
        op = self.trace.op(row)
        name, axes = op_subject(op)
        name = name if op.kind in ("load", "move", "store") else op.label
        axis = summed_axis(self.trace)
        depth = f"{axis}={self.trace.origin(row)[AXES.index(axis)]}"
        return [f"{name} {depth}", *([depth] if op.kind == "mma" else []), name] if axis in axes else [name]

    def _label(self, axes: Axes, cycles: float, height: int, text: str, **look: Any) -> None:
        label = axes.text(
            cycles / self.scale, height, text, ha="center", va="center", fontsize=style.scaled(7), **look
        )
        label.set_in_layout(False)


def _legend(painters: list[_Painter]) -> dict[str, parts.Look | Artist]:
    entries: dict[str, parts.Look | Artist] = {}
    slots = sorted(set().union(*(painter.slots for painter in painters)))
    for number, colour in enumerate(style.SLOT_COLOURS):
        if own := [str(slot) for slot in slots if slot % len(style.SLOT_COLOURS) == number]:
            entries[f"slot {', '.join(own[:2])}{', ...' if own[2:] else ''}"] = {"facecolor": colour}
    if any(painter.has_foreign for painter in painters):
        entries["another core's op"] = {"facecolor": _FOREIGN}
    if any(painter.has_latency for painter in painters):
        entries["latency"] = Line2D([], [], color=style.INK, linewidth=0.8)
    for state in sorted(set().union(*(painter.states for painter in painters))):
        entries[STATE_NAMES[state]] = parts.STATE_LOOKS[state]
    return entries
