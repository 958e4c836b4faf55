"""The output matrix cut into tiles: which core computes each one, and when."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from simgemm.analysis.outcome import Outcome
from simgemm.analysis.stalls import of_kind
from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.program import Items, Phase
from simgemm.support.errors import SimgemmError
from simgemm.views import style
from simgemm.views.captions import tensor_subject
from simgemm.views.lanes import main_phase
from simgemm.views.plots import parts
from simgemm.views.selection import Selection
from simgemm.views.text import number_text

MAX_TILES_ACROSS = 128
_MOST_PLANNED_TILES = 1 << 18
_MOST_SLICES = 8
_MOST_VECTOR_TILES = 1000
_LABEL_COLUMNS = 66
"""How many digits of a label would span a panel."""


class _Placed(NamedTuple):
    items: Items
    core: Array
    when: Array
    when_label: str
    note: str = ""


def draw(result: Outcome, selection: Selection) -> Figure:
    trace, program = result.trace, result.resolved.program
    number = main_phase(trace)
    phase = trace.program.phases[number]
    placed = _planned(phase) if trace.folded else _simulated(trace, number, selection)
    items, (name, _), lengths = placed.items, tensor_subject(program.output), program.output.shape
    notes = [f"Which core computes each tile of {'the ' * (len(name) > 1)}{name}, and when.", placed.note]
    labels = [f"m (rows of {name})", f"n (columns of {name})"]
    if program.output.chosen_by == "group":
        shown, labels[0] = np.ones(len(items), bool), f"m (rows of each group's {name}, one below another)"
        items = items.changed(m0=items.m0 + items.columns["group"] * lengths[0])
        lengths = lengths[0] * program.output.matrices, lengths[1]
    elif "n" in program.output.axes:
        shown = items.batch == 0
        notes += ["Only the first batch is shown."] * (not shown.all())
        if shown.sum() > _MOST_SLICES * np.count_nonzero(items.k0[shown] == 0):
            shown &= items.k0 == 0
            notes.append("Only the first part of k is shown.")
        elif items.k0[shown].any():
            share = items.n / (items.k0 + items.k)[shown].max()
            items = items.changed(n0=items.n0 + items.k0 * share, n=items.k * share)
            notes.append("A tile that is cut along k has a slice for each part.")
    else:
        # A tile has whole rows of one matrix, so the matrices stand side by side.
        shown, labels[1] = items.n0 == 0, "head, counted through the batch"
        notes += ["Only the first part of the keys is shown."] * (not shown.all())
        items = items.changed(n0=items.batch, n=np.ones_like(items.n))
        lengths = lengths[0], program.output.matrices
    if selection.cores:
        shown &= np.isin(placed.core, selection.cores if trace.folded else selection.cores_or_all(trace))
    if not shown.any():
        raise SimgemmError("No tile of the first batch lies in the chosen window and cores.")
    # Tiles thinner than a few pixels would make false patterns, so a large grid shows only a corner.
    limits = []
    for starts, sizes, length in zip((items.m0, items.n0), (items.m, items.n), lengths, strict=True):
        reach = MAX_TILES_ACROSS * math.ceil(sizes[shown].max())
        first = int(starts[shown].min()) if length > reach else 0
        limits.append((first, min(first + reach, length)))
        shown &= starts < first + reach
    (top, bottom), columns = limits
    if limits != [(0, length) for length in lengths]:
        notes.append(f"Only a part of {name} is shown.")
    items, core, when = items.take(shown), placed.core[shown], placed.when[shown]

    height = style.scaled(1.9) + 4.2 * min(max((bottom - top) / (columns[1] - columns[0]), 0.4), 1.2)
    with style.styled_figure(parts.WIDTH_INCHES, height) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        for axes in (left, right):
            axes.set(xlim=columns, ylim=(bottom, top), xlabel=labels[1])
            axes.ticklabel_format(style="plain", useOffset=False)
            axes.xaxis.set_major_locator(
                MaxNLocator(round(5 / style.scaled(1)), steps=[1, 2, 4, 5, 10], integer=True)
            )
        left.set_ylabel(labels[0])
        _paint(figure, left, items, core, "Core", "cividis")
        _paint(figure, right, items, when, placed.when_label, style.COLOUR_MAP)
        parts.heading(figure, result, selection, " ".join(filter(None, notes)), shows_ops=False)
    return figure


def _simulated(trace: Trace, phase: int, selection: Selection) -> _Placed:
    tiles, (since, until) = trace.tiles, selection.window(trace)
    # A tile's loads may run far ahead, so its first multiplication marks its start.
    multiplies = of_kind(trace, "mma")[trace.template]
    starts, ends = np.full(len(tiles.core), np.inf), np.zeros(len(tiles.core))
    np.minimum.at(starts, trace.tile[multiplies], trace.start[multiplies])
    np.maximum.at(ends, trace.tile, trace.end)
    kept = (tiles.phase == phase) & (starts < until) & (ends > since)
    when, label = starts[kept] / selection.cycles_per_unit(trace), f"First mma ({parts.unit_name(selection)})"
    return _Placed(tiles.items.take(kept), tiles.core[kept], when, label)


def _planned(phase: Phase) -> _Placed:
    """A folded trace lacks most tiles, so they come from the kernel's order."""
    waves = min(phase.waves, _MOST_PLANNED_TILES // phase.lanes)
    items, wave, lane, _ = phase.schedule(np.arange(waves))
    part = f" for the first {waves:,} waves" if waves < phase.waves else ""
    return _Placed(
        items, lane % phase.cores, wave, "Wave", f"This is the plan{part}, if all cores keep step."
    )


def _paint(figure: Figure, axes: Axes, items: Items, values: Array, label: str, colour_map: str) -> None:
    is_whole, is_few = values.dtype.kind == "i", len(values) <= _MOST_VECTOR_TILES
    tiles = parts.rectangles(
        *(items.n0, items.n0 + items.n, items.m0, items.m0 + items.m),
        array=values,
        cmap=colour_map,
        edgecolors="white",
        linewidths=0.5 if is_few else 0,
        antialiaseds=is_few,
        rasterized=not is_few,
    )
    tiles.set_clim(0, max(values.max(), 1) if is_whole else values.max() or 1)
    axes.add_collection(tiles, autolim=False)
    figure.colorbar(tiles, ticks=MaxNLocator(6, integer=is_whole), pad=0.02, aspect=30)
    axes.set_title(label)
    if not is_few:
        return
    # If the largest tile has room for the longest label, every tile with room for its own gets it.
    texts = [str(value) if is_whole else number_text(value, 2) for value in values.tolist()]
    room = items.n / np.ptp(axes.get_xlim()) * _LABEL_COLUMNS / style.scaled(1) ** 1.5 - 0.4
    is_tall = items.m / np.ptp(axes.get_ylim()) * figure.get_figheight() > style.scaled(0.19)
    for at, text in enumerate(texts if max(map(len, texts)) < room.max() else ()):
        if len(text) < room[at] and is_tall[at]:
            centre = items.n0[at] + items.n[at] / 2, items.m0[at] + items.m[at] / 2
            ink = parts.ink_on(tiles.cmap(tiles.norm(values[at])))
            axes.text(
                *centre,
                text,
                ha="center",
                va="center",
                fontsize=style.scaled(6.5),
                color=ink,
                in_layout=False,
            )
