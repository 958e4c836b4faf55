"""A lane for each buffer slot: filling, full, being read, or free."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simgemm.analysis.outcome import Outcome
from simgemm.views import style
from simgemm.views.captions import core_title
from simgemm.views.plots import parts
from simgemm.views.plots.panels import lane_panels
from simgemm.views.selection import Selection, Window, close_up, most_ops
from simgemm.views.slots import BEING_READ, FILLING, FULL, PART_FILLED, SLOT_STATE_NAMES, slot_histories

MAX_CORES = 4
MAX_SLOTS = 40
_MOST_WRITES_DRAWN = 120
_CLOSE_UP_WRITES = 40
# The colours belong to the slots' numbers, in the timeline.
_LOOKS: dict[int, parts.Look] = {
    FILLING: {
        "facecolor": parts.tint(style.SLATE, 0.5),
        "edgecolor": "white",
        "hatch": "////",
        "linewidth": 0,
    },
    PART_FILLED: {"facecolor": parts.tint(style.SLATE, 0.1), "linewidth": 0},
    FULL: {"facecolor": parts.tint(style.SLATE, 0.3), "linewidth": 0},
    BEING_READ: {"facecolor": style.SLATE, "linewidth": 0},
}
_FREE = {"facecolor": "white", "edgecolor": "#BBBBBB", "linewidth": 0.5}


def draw(result: Outcome, selection: Selection) -> Figure:
    trace, scale = result.trace, selection.cycles_per_unit(result.trace)
    cores, window = selection.cores_or_last(trace, MAX_CORES), selection.window(trace)
    every = [(core, slot) for core in cores for slot in slot_histories(trace, core)]
    # Every ring gives up its later slots before any ring is left out.
    depth = sorted(slot.number for _, slot in every)[MAX_SLOTS] if len(every) > MAX_SLOTS else math.inf
    slots = [(core, slot) for core, slot in every if slot.number < max(depth, 1)][:MAX_SLOTS]
    has_places = any(slot.place for _, slot in slots)
    names = [
        (f"core {core}  " if len(cores) > 1 else "")
        + (f"block {slot.place}  " if has_places else "")
        + ("" if slot.name.lower().startswith(slot.ring.buffer.lower()) else f"{slot.ring.buffer}: ")
        + slot.name
        for core, slot in slots
    ]
    lanes = [slot.spans for _, slot in slots]

    def outlines(axes: Axes, shown: Window) -> None:
        heights = np.arange(len(lanes))
        since, until = shown[0] / scale, shown[1] / scale
        axes.add_collection(parts.rectangles(since, until, heights - 0.36, heights + 0.36, **_FREE))
        if len(cores) == 1:
            axes.set_ylabel(core_title(trace, cores[0]), color=style.GREY)

    def paint_shares(axes: Axes, shown: Window) -> None:
        outlines(axes, shown)
        edges = np.linspace(*shown, min(parts.BINS, most_ops(lanes, shown) // 8) + 1)
        for height, spans in enumerate(lanes):
            shares = spans.shares(edges, len(_LOOKS))
            parts.stack(axes, edges / scale, shares, _LOOKS, height + 0.36, height - 0.36)

    def paint_each(axes: Axes, shown: Window) -> None:
        outlines(axes, shown)
        for height, spans in enumerate(lanes):
            spans = spans.within(*shown)
            for state, look in _LOOKS.items():
                own = spans.take(spans.state == state)
                times = own.since / scale, own.until / scale
                axes.add_collection(parts.rectangles(*times, height - 0.36, height + 0.36, **look))

    # A slot's FILLING has the number of a pipe's WORKING, so its writes count as ops.
    crowded = most_ops(lanes, window) > _MOST_WRITES_DRAWN
    detail = close_up(lanes, window, _CLOSE_UP_WRITES) if crowded else None
    height = 1.2 + (len(names) * 0.26 + 0.7) * (2 if detail else 1)
    with style.styled_figure(parts.WIDTH_INCHES, style.scaled(height)) as figure:
        lane_panels(figure, names, trace, selection, window, detail, paint_shares, paint_each)
        cut = f" {len(slots)} of the {len(every)} slots are shown." if len(every) > len(slots) else ""
        parts.heading(figure, result, selection, f"What each buffer slot is doing.{cut}")
        parts.legend(
            figure, {SLOT_STATE_NAMES[state]: look for state, look in _LOOKS.items()} | {"free": _FREE}
        )
    return figure
