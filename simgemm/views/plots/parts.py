"""What several plots draw alike: the heading, the time axis, boxes, stacked shares and the legend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from simgemm.analysis.outcome import Outcome
from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.views import style
from simgemm.views.captions import case_title, folded_note, race_text, speed_text
from simgemm.views.lanes import DATA, EARLIER_OPS, ISSUING, PEER, SLOT, STARTING, TURN, WORKING
from simgemm.views.selection import Selection, Window
from simgemm.views.text import number_text, wrap

WIDTH_INCHES = 11
BINS = 240
"""Into how many intervals a crowded lane is divided."""

FOLDED_TOTALS_NOTE = "Folded run: these figures are estimates for the whole of it."
_UNIT_NAMES = {"us": "\u00b5s", "cycles": "cycles"}

Look = Mapping[str, Any]


def tint(colour: str, strength: float = 0.2) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


def hatched(colour: str, hatch: str) -> Look:
    return {"facecolor": tint(colour, 0.13), "edgecolor": colour, "hatch": hatch, "linewidth": 0}


# Work is solid and waiting is hatched, so that neither relies on colour alone.
STATE_LOOKS: dict[int, Look] = {
    WORKING: {"facecolor": style.SLATE, "linewidth": 0},
    DATA: hatched(style.RED, "/////"),
    SLOT: hatched(style.GREEN, "\\" * 5),
    TURN: hatched(style.PURPLE, "xxxx"),
    PEER: hatched("#6A3D9A", "+++"),
    EARLIER_OPS: hatched("#A0A0A0", "||||"),
    ISSUING: hatched(style.GREY, "...."),
    STARTING: {"facecolor": style.FAINT, "linewidth": 0},
}


def heading(
    figure: Figure, result: Outcome, selection: Selection, *notes: str, shows_ops: bool = True
) -> None:
    both = case_title(result), speed_text(result, selection.unit)
    first = both if sum(map(len, both)) + 5 > _title_columns(figure) else ["  |  ".join(both)]
    folded = folded_note(result.trace) if shows_ops else FOLDED_TOTALS_NOTE * result.trace.folded
    title(figure, *first, race_text(result), *notes, folded, alarming=bool(result.races))


def title(figure: Figure, *lines: str, alarming: bool = False) -> None:
    wrapped = "\n".join(line for text in filter(None, lines) for line in wrap(text, _title_columns(figure)))
    text = figure.suptitle(wrapped, x=0.008, ha="left", fontsize=style.scaled(10), linespacing=1.4)
    if alarming:
        text.set_color(style.RED)


def _title_columns(figure: Figure) -> int:
    return int(figure.get_figwidth() * 12.5 / style.scaled(1))


def unit_name(selection: Selection) -> str:
    return _UNIT_NAMES[selection.unit]


def time_axis(axes: Axes, since: float, until: float, label: str) -> None:
    axes.set(xlim=(since, until), xlabel=label)
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    if style.scaled(1) > 1:
        axes.xaxis.set_major_locator(MaxNLocator(int(8 / style.scaled(1)) + 1, steps=[1, 2, 5, 10]))


def time_label(selection: Selection, *traces: Trace) -> str:
    shortened = ", without the waves left out" * any(trace.repeats for trace in traces)
    return f"time ({unit_name(selection)}){shortened}"


def mark_repeats(axes: Axes, trace: Trace, selection: Selection, window: Window) -> None:
    """A bracket above each stretch of a folded run that stands for a longer one."""
    scale, place = selection.cycles_per_unit(trace), axes.get_xaxis_transform()
    for begin, end, extra_cycles in trace.repeats:
        since, until = np.clip((begin, end), *window) / scale
        if since < until:
            look: Look = {"color": style.INK, "transform": place, "clip_on": False, "in_layout": False}
            axes.plot((since, since, until, until), (0.97, 1, 1, 0.97), linewidth=1.5, **look)
            text = f"stands for {number_text((end - begin + extra_cycles) / scale, 3)} {unit_name(selection)}"
            look = {**look, "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 1}, "zorder": 6}
            axes.text((since + until) / 2, 1, text, ha="center", va="center", size=style.scaled(7), **look)


def lane_axis(axes: Axes, names: Sequence[str]) -> None:
    """Lane number i is at height i, counted from the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.45, -0.55)
    axes.tick_params(axis="y", length=0)


def rectangles(left: Any, right: Any, top: Any, bottom: Any, **look: Any) -> PolyCollection:
    left, right, top, bottom = np.broadcast_arrays(left, right, top, bottom)
    corners = np.stack((left, top, right, top, right, bottom, left, bottom), axis=1).reshape(-1, 4, 2)
    return PolyCollection(list(corners), **look)


def stack(
    axes: Axes, edges: Array, shares: Array, looks: Mapping[int, Look], base: float, full: float
) -> None:
    """Pile up each interval's shares from `base`. All of the time reaches `full`."""
    heights = base + (full - base) * np.cumsum(np.vstack((np.zeros(shares.shape[1]), shares)), axis=0)
    heights = np.hstack((heights, heights[:, -1:]))
    for state in np.flatnonzero(shares.any(axis=1)).tolist():
        axes.fill_between(edges, heights[state], heights[state + 1], step="post", **looks[state])


def visible_states(shares: Array) -> list[int]:
    """The states that take enough of a stack to need a place in the legend."""
    return [int(state) for state in np.flatnonzero(shares.mean(axis=1) > 0.002)]


def legend(figure: Figure, entries: Mapping[str, Look | Artist]) -> None:
    handles = [entry if isinstance(entry, Artist) else Patch(**entry) for entry in entries.values()]
    # As few rows as the labels' lengths allow.
    lengths, room = [len(label) + 8 for label in entries], figure.get_figwidth() / style.scaled(1 / 15.5)
    rows = 1
    while (
        rows < len(lengths)
        and sum(max(lengths[at : at + rows]) for at in range(0, len(lengths), rows)) > room
    ):
        rows += 1
    if handles:
        figure.legend(
            handles,
            list(entries),
            loc="outside lower center",
            ncols=-(-len(handles) // rows),
            columnspacing=1.2,
        )


def ink_on(colour: Any) -> str:
    """A colour for text on this background."""
    return "white" if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.5 else "black"
