"""All cores at a glance: how busy each one's matrix pipe is over time, and where its tiles end."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from simgemm.analysis.outcome import Outcome
from simgemm.views import style
from simgemm.views.captions import core_title
from simgemm.views.lanes import STATE_NAMES, WORKING, Lanes, main_phase
from simgemm.views.plots import parts
from simgemm.views.selection import Selection

_MOST_LABELS = 32
_MOST_TILE_MARKS = 60
_NO_WORK = {"facecolor": "white", "edgecolor": "#C8C8C8", "hatch": "////", "linewidth": 0}


def draw(result: Outcome, selection: Selection) -> Figure:
    trace, arch = result.trace, result.resolved.arch
    cores = selection.cores_or_all(trace)
    multiplies = trace.tiles.phase == main_phase(trace)
    if not selection.cores:
        cores = np.unique(trace.tiles.core[multiplies]).tolist() if trace.folded else list(range(arch.cores))
    lanes, window, scale = Lanes(trace), selection.window(trace), selection.cycles_per_unit(trace)
    pipe = next(
        (each.op.pipe for each in trace.templates if each.op.kind == "mma"), trace.templates[0].op.pipe
    )
    edges = np.linspace(*window, parts.BINS + 1)
    tile_ends = np.zeros(len(trace.tiles.core))
    np.maximum.at(tile_ends, trace.tile, trace.end)

    busy = np.full((len(cores), parts.BINS), np.nan)
    marks: list[tuple[float, int]] = []
    for height, core in enumerate(cores):
        spans = lanes.spans(core, trace.pipe_names.index(pipe))
        spans = spans.take(trace.core[spans.row] == core)
        own = trace.tiles.core == core
        running, ends = edges[:-1] < tile_ends[own].max(initial=0), tile_ends[own & multiplies]
        busy[height, running] = spans.shares(edges, len(STATE_NAMES))[WORKING, running]
        marks += [(end / scale, height) for end in ends if window[0] <= end <= window[1]]

    since, until = window[0] / scale, window[1] / scale
    with style.styled_figure(
        parts.WIDTH_INCHES, style.scaled(2.6) + min(style.scaled(0.17) * len(cores), 5)
    ) as figure:
        axes = figure.subplots()
        axes.patch.set(**_NO_WORK)
        image = axes.imshow(
            busy,
            LinearSegmentedColormap.from_list("busy", ["#FFF7DB", style.SKY, "#08407A"]),
            aspect="auto",
            interpolation="nearest",
            vmin=0,
            vmax=1,
            extent=(since, until, len(cores) - 0.5, -0.5),
        )
        entries: dict[str, parts.Look | Artist] = {"no work left": _NO_WORK}
        if marks and len(marks) <= _MOST_TILE_MARKS * len(cores):
            times, heights = np.array(marks).T
            axes.vlines(times, heights - 0.5, heights + 0.5, color=style.ORANGE, linewidth=1.4, clip_on=False)
            entries["a tile ends"] = Line2D(
                [], [], color=style.ORANGE, marker="|", markersize=10, linestyle=""
            )
        if len(cores) <= _MOST_LABELS:
            axes.hlines(np.arange(len(cores) - 1) + 0.5, since, until, color="white", linewidth=1)
        ticks = range(0, len(cores), math.ceil(style.scaled(len(cores)) / _MOST_LABELS))
        axes.set_yticks(ticks, [core_title(trace, cores[at]) for at in ticks], fontsize=style.scaled(8))
        parts.time_axis(axes, since, until, parts.time_label(selection, trace))
        parts.mark_repeats(axes, trace, selection, window)
        figure.colorbar(image, label=f"{pipe} busy", format=PercentFormatter(1), pad=0.015)
        parts.heading(figure, result, selection, f"How busy the {pipe} pipe is on each core.")
        parts.legend(figure, entries)
    return figure
