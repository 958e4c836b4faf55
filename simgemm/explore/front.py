"""The points of a sweep that no other beats in both time and a cost."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from simgemm.support.errors import SimgemmError, unknown
from simgemm.views.style import BLUE, GREY, styled_figure
from simgemm.views.text import cell_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COSTS = {"energy_uj": "energy (uJ)", "power_w": "power (W)", "buffer_bytes": "buffer in use (bytes a block)"}
_MOST_LABELS = 12
Point = dict[str, Any]


def cost_named(name: str, axes: Iterable[str]) -> str:
    """One of `COSTS` or an axis, from its whole name, or its first or last words."""
    names = [*COSTS, *axes]
    found = [each for each in names if each.startswith(f"{name}_") or each.endswith(f".{name}")]
    if name not in names and len(found) != 1:
        raise unknown("cost", name, names, "for the front")
    return name if name in names else found[0]


def cost_of(point: Mapping[str, Any], cost: str) -> float | None:
    """None if the point cannot run, or has no such number."""
    value = point["point"].get(cost, point.get(cost))
    return value if point["time_us"] is not None and type(value) in (int, float) else None


def front_of(points: Iterable[Point], cost: str) -> list[Point]:
    """From the cheapest to the fastest. Of points that tie in both, the first."""
    front: list[tuple[float, float, Point]] = []
    for point in points:
        if (price := cost_of(point, cost)) is None:
            continue
        time_us = point["time_us"]
        if not any(other <= price and other_us <= time_us for other, other_us, _ in front):
            front = [each for each in front if each[0] < price or each[1] < time_us]
            front.append((price, time_us, point))
    if not front:
        reason = " Energy needs an arch with a [power] table." if cost in ("energy_uj", "power_w") else ""
        raise SimgemmError(f"No point of this sweep has both a time and a number for {cost}.{reason}")
    return [point for *_, point in sorted(front, key=lambda each: each[0])]


def draw_front(points: Iterable[Point], cost: str, title: str) -> "Figure":
    """`points` is read twice."""
    front = front_of(points, cost)
    every = [(price, each["time_us"]) for each in points if (price := cost_of(each, cost)) is not None]
    prices, times_us = [cost_of(each, cost) or 0 for each in front], [each["time_us"] for each in front]
    with styled_figure(8, 4.8) as figure:
        panel = figure.subplots()
        panel.plot(*zip(*every, strict=True), ".", color=GREY, alpha=0.5, label="all points")
        panel.plot(
            prices, times_us, "o-", color=BLUE, drawstyle="steps-post", markersize=5, label="the front"
        )
        for at in range(0, len(front), -(-len(front) // _MOST_LABELS)):
            label = ", ".join(map(cell_text, front[at]["point"].values()))
            text = panel.annotate(label, (prices[at], times_us[at]), (4, 5), textcoords="offset points")
            text.set(fontsize="small", rotation=30, rotation_mode="anchor")
        panel.set(xlabel=COSTS.get(cost, cost), ylabel="time (us)")
        panel.margins(0.12)
        panel.set_title(f"{title}\nlabels: {', '.join(front[0]['point'])}")
        panel.grid()
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
