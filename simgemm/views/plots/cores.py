"""All cores at a glance: how busy each one's matrix pipe is over time, and where its tiles end."""

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from simgemm.result import Result
from simgemm.views import style
from simgemm.views.captions import core_title
from simgemm.views.lanes import STATE_NAMES, WORKING, Lanes
from simgemm.views.plots import parts
from simgemm.views.selection import Selection

_MOST_LABELS = 32
_MOST_TILE_MARKS = 60


def draw(result: Result, selection: Selection) -> Figure:
    trace, arch = result.trace, result.resolved.arch
    cores = selection.cores_or_all(trace)
    if not (selection.cores or trace.folded):
        cores = list(range(arch.cores))
    lanes, window = Lanes(trace), selection.window(trace)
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
        ends = tile_ends[trace.tiles.core == core]
        running = edges[:-1] < ends.max(initial=0)
        busy[height, running] = spans.shares(edges, len(STATE_NAMES))[WORKING, running]
        marks += [(end / arch.clock_mhz, height) for end in ends if window[0] <= end <= window[1]]

    since_us, until_us = window[0] / arch.clock_mhz, window[1] / arch.clock_mhz
    with style.styled_figure(parts.WIDTH_INCHES, 2.6 + min(0.17 * len(cores), 5)) as figure:
        axes = figure.subplots()
        image = axes.imshow(
            busy,
            colormaps[style.COLOUR_MAP].with_extremes(bad=style.FAINT),
            aspect="auto",
            interpolation="nearest",
            vmin=0,
            vmax=1,
            extent=(since_us, until_us, len(cores) - 0.5, -0.5),
        )
        entries: dict[str, parts.Look | Artist] = {"no more work": {"facecolor": style.FAINT}}
        if marks and len(marks) <= _MOST_TILE_MARKS * len(cores):
            times, heights = np.array(marks).T
            axes.vlines(times, heights - 0.5, heights + 0.5, color=style.RED, linewidth=1.2)
            entries["a tile ends"] = Line2D([], [], color=style.RED, marker="|", markersize=10, linestyle="")
        if len(cores) <= _MOST_LABELS:
            axes.hlines(np.arange(len(cores) - 1) + 0.5, since_us, until_us, color="white", linewidth=1)
        ticks = range(0, len(cores), -(-len(cores) // _MOST_LABELS))
        axes.set_yticks(ticks, [core_title(trace, cores[at]) for at in ticks], fontsize=8)
        parts.time_axis(axes, since_us, until_us)
        figure.colorbar(image, label=f"{pipe} busy", format=PercentFormatter(1), pad=0.015)
        parts.heading(figure, result, f"How busy the {pipe} pipe is on each core.")
        parts.legend(figure, entries)
    return figure
