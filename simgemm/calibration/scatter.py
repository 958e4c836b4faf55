"""The plot of predicted against measured times: a panel for each chip and kernel."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from simgemm.calibration.figures import ScoredRow
from simgemm.support.errors import SimgemmError
from simgemm.views.style import BLUE, FAINT, GREY, INK, ORANGE, PURPLE, styled_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BAND = 0.1
_MAX_PANELS = 48
# By whether the tiling is known and the row was fitted. The most telling rows are drawn last.
_SERIES: dict[tuple[bool, bool], tuple[str, dict[str, Any]]] = {
    (False, True): ("tiling unknown, fitted", {"color": GREY, "marker": "+"}),
    (False, False): ("tiling unknown, not fitted", {"color": PURPLE, "marker": "x"}),
    (True, True): ("fitted", {"color": ORANGE, "marker": "s", "linewidths": 0}),
    (True, False): ("not fitted", {"color": BLUE, "marker": "o", "linewidths": 0}),
}


def scatter_plot(rows: Sequence[ScoredRow]) -> "Figure":
    panels: dict[str, list[ScoredRow]] = {}
    for row in rows:
        if row.measured.time_us is not None:
            case = row.predicted.case
            panels.setdefault(f"{case['kernel']} on {case['arch']}", []).append(row)
    if not 0 < len(panels) <= _MAX_PANELS:
        raise SimgemmError(f"A plot needs times of 1 to {_MAX_PANELS} chips and kernels, not {len(panels)}.")
    across = len(panels) if len(panels) <= 3 else ceil(sqrt(len(panels)))
    down = ceil(len(panels) / across)
    inches = 6 if len(panels) == 1 else 4
    with styled_figure(inches * across, 1.25 * inches * down) as figure:
        grid = figure.add_gridspec(2 * down, across, height_ratios=[3, 1] * down)
        for at, (title, own) in enumerate(sorted(panels.items())):
            line, column = divmod(at, across)
            times = figure.add_subplot(grid[2 * line, column])
            _draw(times, figure.add_subplot(grid[2 * line + 1, column], sharex=times), title, own)
    return figure


def _draw(times: "Axes", errors: "Axes", title: str, rows: Sequence[ScoredRow]) -> None:
    """On axes that span decades a 10% error is hard to see, so the errors get a strip of their own."""
    from matplotlib.ticker import LogLocator

    measured = np.array([row.measured.time_us for row in rows], float)
    predicted = np.array([row.predicted.time_us for row in rows])
    percent = 100 * (predicted / measured - 1)
    ends = np.array([min(measured.min(), predicted.min()) / 1.8, max(measured.max(), predicted.max()) * 1.8])
    times.fill_between(ends, ends * (1 - _BAND), ends * (1 + _BAND), color=FAINT, label=f"within {_BAND:.0%}")
    times.plot(ends, ends, color=INK, linewidth=0.6)
    errors.axhspan(-100 * _BAND, 100 * _BAND, color=FAINT)
    errors.axhline(0, color=INK, linewidth=0.6)
    size, opacity = (6, 0.5) if len(rows) > 200 else (22, 0.9)
    for kind, (name, look) in _SERIES.items():
        own = np.array([(row.measured.tiling_known, row.fitted) == kind for row in rows])
        if own.any():
            label = f"{name}: {np.abs(percent[own]).mean():.1f}% on {own.sum():,}"
            times.scatter(measured[own], predicted[own], size, alpha=opacity, label=label, zorder=3, **look)
            errors.scatter(measured[own], percent[own], size, alpha=opacity, zorder=3, **look)
    times.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title=title, ylabel="predicted time (us)")
    if ends[1] / ends[0] < 100:
        for axis in (times.xaxis, times.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    elif ends[1] > 1e5:
        times.xaxis.set_major_locator(LogLocator(numticks=4))  # Such long labels would touch.
    times.tick_params(labelbottom=False)
    times.legend(
        loc="upper left",
        title="mean error on rows",
        alignment="left",
        fontsize=8,
        markerscale=sqrt(22 / size),
    )
    errors.set(xlabel="measured time (us)", ylabel="error (%)")
