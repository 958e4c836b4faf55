"""A sweep as lines or as a heat map. Of any further axes, each mark shows the best point."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from simgemm.support.errors import unknown
from simgemm.views.style import COLOUR_MAP, FAINT, GREY, INK, PALETTE, styled_figure
from simgemm.views.text import cell_text, number_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRICS = {
    "time_us": "time (us)",
    "tflops": "TFLOP/s",
    "peak_share": "share of peak",
    "energy_uj": "energy (uJ)",
    "power_w": "power (W)",
}
_BETTER_IF_LOW = ("time_us", "energy_uj", "power_w")
_KINDS = ("lines", "heatmap")
_MOST_TICKS = 16
_MOST_MARKERS = 40
_MOST_LABELLED_CELLS = 200
_DASHES = ("-", "--", ":", "-.")


def check_plot(metric: str, kind: str | None) -> None:
    if metric not in _METRICS:
        raise unknown("metric", metric, _METRICS)
    if kind not in (None, *_KINDS):
        raise unknown("kind of plot", kind, _KINDS)


def draw(
    points: Iterable[Mapping[str, Any]],
    axes: list[str],
    chosen: Callable[[Mapping[str, Any]], Any],
    metric: str,
    kind: str | None,
) -> "Figure":
    """`points` is read several times. `chosen` gives the part of a case's tiling that no axis set."""
    check_plot(metric, kind)
    values: dict[str, dict[Any, int]] = {name: {} for name in axes}
    for point in points:
        for name, value in point["point"].items():
            values[name].setdefault(value, len(values[name]))
    x, *others = sorted(axes, key=lambda name: (not _numeric(values[name]), -len(values[name])))
    y = others[0] if others else None
    xs, ys = values[x], values[y] if y else {None: 0}
    better: Callable[..., Any] = np.fmin if metric in _BETTER_IF_LOW else np.fmax
    grid = np.full((len(ys), len(xs)), np.nan)
    tilings = np.full(grid.shape, -1)
    numbers: dict[str, int] = {}
    for point in points:
        if point[metric] is not None:
            cell = ys[point["point"].get(y)], xs[point["point"][x]]
            grid[cell] = better(grid[cell], point[metric])
            if grid[cell] == point[metric]:
                tilings[cell] = numbers.setdefault(repr(chosen(point["case"])), len(numbers))
    is_map = kind == "heatmap" or (kind is None and len(ys) > 4)
    # Lines run along rising numbers, and a map's cells in the order given.
    order = np.argsort(list(xs)) if _numeric(xs) and not is_map else np.arange(len(xs))
    rows, columns = _changes(tilings, order)

    with styled_figure(8, 4.8) as figure:
        panel = figure.subplots()
        if is_map:
            _heat_map(figure, panel, grid, list(xs), list(ys), metric)
            panel.set_ylabel(y or "")
            panel.scatter(columns - 0.36, rows + 0.3, 16, facecolors="white", edgecolors=INK)
        else:
            _lines(panel, grid, list(xs), list(ys), y)
            panel.set_ylabel(_METRICS[metric])
            if len(rows):
                places = np.array(list(xs))[columns] if _numeric(xs) else columns
                panel.scatter(places, grid[rows, columns], 90, facecolors="none", edgecolors=INK, zorder=3)
        panel.set_xlabel(x)
        notes = [f"the best over {', '.join(others[1:])}"] if others[1:] else []
        notes += ["gaps cannot run"] if np.isnan(grid).any() else []
        notes += ["rings: the tiling is not that of the point to the left"] if len(rows) else []
        panel.set_title("\n".join([title_of(points), *(["; ".join(notes)] if notes else [])]))
    return figure


def _changes(tilings: Any, order: Any) -> tuple[Any, Any]:
    """The cells whose tiling is not that of the last one before them that ran."""
    cells = []
    for row, numbers in enumerate(tilings):
        ran = order[numbers[order] >= 0]
        cells += [(row, column) for column in ran[1:][np.diff(numbers[ran]) != 0]]
    rows, columns = np.array(cells, int).reshape(-1, 2).T
    return rows, columns


def title_of(points: Iterable[Mapping[str, Any]]) -> str:
    """What all the points that ran have in common."""
    cases = (point["case"] for point in points if point["time_us"] is not None)
    common: dict[str, Any] = next(cases, {})
    for case in cases:
        common = {name: value for name, value in common.items() if case.get(name) == value}
    names = [str(common[name]) for name in ("kernel", "arch") if name in common]
    sizes = [
        f"{name}={common[name]}"
        for name in ("m", "n", "k", "q_len", "kv_len", "head_dim", "dtype")
        if name in common
    ]
    return ": ".join(filter(None, [" on ".join(names), " ".join(sizes)]))


def _numeric(values: Iterable[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _lines(panel: Any, grid: Any, xs: list[Any], ys: list[Any], y: str | None) -> None:
    numeric = _numeric(xs)
    places = np.array(xs if numeric else range(len(xs)))
    order = np.argsort(places)
    for at, (value, row) in enumerate(zip(ys, grid, strict=True)):
        dashes = _DASHES[at // len(PALETTE) % len(_DASHES)] if numeric else ""
        marker = "o" if len(xs) <= _MOST_MARKERS or not numeric else ""
        panel.plot(
            places[order], row[order], linestyle=dashes, marker=marker, markersize=4, label=cell_text(value)
        )
    rising = places[order]
    if numeric and len(xs) > 3 and rising[0] > 0 and all(b >= 1.4 * a for a, b in pairwise(rising)):
        panel.set_xscale("log", base=2)
    if len(xs) <= _MOST_TICKS or not numeric:
        _ticks(panel.xaxis, places, xs)
    finite = grid[np.isfinite(grid)]
    if len(finite) and finite.max() > 100 * finite.min():
        panel.set_yscale("log")
    elif len(finite):
        panel.set_ylim(0, finite.max() * 1.05)
    panel.grid()
    if y and len(ys) <= len(PALETTE) * len(_DASHES):
        panel.legend(title=y, loc="upper left", bbox_to_anchor=(1, 1))


def _heat_map(figure: Any, panel: Any, grid: Any, xs: list[Any], ys: list[Any], metric: str) -> None:
    from matplotlib import colormaps

    colours = colormaps[COLOUR_MAP + ("_r" if metric in _BETTER_IF_LOW else "")].with_extremes(bad=FAINT)
    finite = grid[np.isfinite(grid)]
    scale = "log" if len(finite) and finite.max() > 100 * finite.min() else "linear"
    image = panel.imshow(grid, colours, scale, origin="lower", aspect="auto", interpolation="nearest")
    figure.colorbar(image, label=_METRICS[metric])
    _ticks(panel.xaxis, np.arange(len(xs)), xs)
    _ticks(panel.yaxis, np.arange(len(ys)), ys)
    if grid.size <= _MOST_LABELLED_CELLS and len(xs) <= _MOST_TICKS:
        for (row, column), value in np.ndenumerate(grid):
            if np.isnan(value):
                text, colour = "-", GREY
            else:
                text, colour = number_text(value, 3), "black" if image.to_rgba(value)[1] > 0.6 else "white"
            panel.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)


def _ticks(axis: Any, places: Any, values: list[Any]) -> None:
    step = -(-len(values) // _MOST_TICKS)
    labels = [cell_text(value) for value in values[::step]]
    slanted = axis.axis_name == "x" and sum(len(label) + 2 for label in labels) > 90
    axis.set_ticks(places[::step], labels, **({"rotation": 30, "ha": "right"} if slanted else {}))
