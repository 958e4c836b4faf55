"""Lanes over time. When they are too crowded to draw one by one, an overview above a close-up."""

from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simgemm.engine.trace import Trace
from simgemm.views import style
from simgemm.views.plots.parts import lane_axis, mark_repeats, time_axis, time_label
from simgemm.views.selection import Selection, Window

Painter = Callable[[Axes, Window], None]


def lane_panels(
    figure: Figure,
    names: Sequence[str],
    trace: Trace,
    selection: Selection,
    window: Window,
    close_up: Window | None,
    paint_shares: Painter,
    paint_each: Painter,
) -> Axes:
    """Draw one panel, or two if there is a `close_up`, and return the first."""
    scale = selection.cycles_per_unit(trace)
    panels = figure.subplots(2 if close_up else 1, squeeze=False)[:, 0]
    for axes, shown in zip(panels, (window, close_up or window), strict=False):
        lane_axis(axes, names)
        time_axis(axes, shown[0] / scale, shown[1] / scale, time_label(selection, trace))
    paint_each(panels[-1], close_up or window)
    first: Axes = panels[0]
    mark_repeats(first, trace, selection, window)
    if close_up:
        paint_shares(first, window)
        for colour, width in (("white", 3), (style.INK, 1.2)):
            first.axvspan(*panels[1].get_xlim(), fill=False, edgecolor=colour, linewidth=width, zorder=5)
        first.set_title("Overview: heights are shares of the time", fontsize=style.scaled(9))
        panels[1].set_title("Close-up of the framed part", fontsize=style.scaled(9))
    return first
