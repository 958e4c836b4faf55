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

from simgemm.analysis.outcome import Outcome
from simgemm.numerics.formats import Array
from simgemm.views import style
from simgemm.views.captions import FOLDED_NOTE, case_title, race_text, speed_text
from simgemm.views.lanes import DATA, EARLIER_OPS, ISSUING, SLOT, STARTING, TURN, WORKING
from simgemm.views.text import wrap

WIDTH_INCHES = 11
BINS = 240
"""Into how many intervals a crowded lane is divided."""

Look = Mapping[str, Any]


def tint(colour: str, strength: float = 0.2) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


def _hatched(colour: str, hatch: str) -> Look:
    return {"facecolor": tint(colour, 0.13), "edgecolor": colour, "hatch": hatch, "linewidth": 0}


# Work is solid and waiting is hatched, so that neither relies on colour alone.
STATE_LOOKS: dict[int, Look] = {
    WORKING: {"facecolor": "#3B4F63", "linewidth": 0},
    DATA: _hatched(style.RED, "/////"),
    SLOT: _hatched(style.GREEN, "\\" * 5),
    TURN: _hatched(style.PURPLE, "xxxx"),
    EARLIER_OPS: _hatched("#A0A0A0", "||||"),
    ISSUING: _hatched(style.GREY, "...."),
    STARTING: {"facecolor": style.FAINT, "linewidth": 0},
}


def heading(figure: Figure, result: Outcome, *notes: str) -> None:
    first = f"{case_title(result)}  |  {speed_text(result)}"
    title(figure, first, race_text(result), *notes, folded=result.trace.folded, alarming=bool(result.races))


def title(figure: Figure, *lines: str, folded: bool = False, alarming: bool = False) -> None:
    columns = int(figure.get_figwidth() * 12.5)
    texts = [*filter(None, lines), *([FOLDED_NOTE] if folded else [])]
    wrapped = "\n".join(line for text in texts for line in wrap(text, columns))
    text = figure.suptitle(wrapped, x=0.008, ha="left", fontsize=10, linespacing=1.4)
    if alarming:
        text.set_color(style.RED)


def time_axis(axes: Axes, since_us: float, until_us: float, labelled: bool = True) -> None:
    axes.set_xlim(since_us, until_us)
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    if labelled:
        axes.set_xlabel("time (\u00b5s)")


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
    lengths, room = [len(label) + 8 for label in entries], figure.get_figwidth() * 15.5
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
