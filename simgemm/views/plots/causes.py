"""Where the time goes: by period of the run, and by cause."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from simgemm.analysis.outcome import Outcome
from simgemm.views import style
from simgemm.views.captions import case_title, race_text
from simgemm.views.plots import parts
from simgemm.views.selection import Selection
from simgemm.views.text import number_text

_VISIBLE_SHARE = 0.005


def draw(result: Outcome, selection: Selection) -> Figure:
    breakdown, per_us, unit = result.breakdown, _units_per_us(result, selection), parts.unit_name(selection)
    causes = {breakdown.labels[cause]: time_us for cause, time_us in breakdown.causes_us.items()}
    total = result.time_us * per_us
    groups = {"By cause": causes, "By period": breakdown.periods_us}
    heights = [len(times) + 0.5 for times in groups.values()]
    with style.styled_figure(parts.WIDTH_INCHES, style.scaled(1.8 + 0.3 * sum(heights))) as figure:
        panels = figure.subplots(2, sharex=True, height_ratios=heights)
        for axes, (name, times), colour in zip(panels, groups.items(), style.PALETTE, strict=False):
            # Each bar starts where the one above ends, so that they can be seen to add up.
            lengths = [time_us * per_us for time_us in times.values()]
            starts = [sum(lengths[:at]) for at in range(len(lengths))]
            bars = axes.barh(range(len(lengths)), lengths, 0.7, starts, color=colour)
            texts = [f"{number_text(time, 3)} {unit}, {time / total:.0%}" for time in lengths]
            axes.bar_label(bars, texts, padding=3, fontsize=style.scaled(8))
            axes.set_title(name)
            parts.lane_axis(axes, list(times))
            parts.time_axis(
                axes, 0, total * _room_for_labels(), parts.time_label(selection) * (axes is panels[-1])
            )
        parts.heading(figure, result, selection, result.bound, shows_ops=False)
    return figure


def draw_several(results: Sequence[Outcome], labels: Sequence[str], selection: Selection) -> Figure:
    """A bar for each case under each cause, the whole time first."""
    names = {cause: label for result in results for cause, label in result.breakdown.labels.items()}
    times_us = np.array([[result.causes_us.get(cause, 0) for cause in names] for result in results])
    shares = (times_us / times_us.sum(axis=1, keepdims=True)).max(axis=0)
    shown = [at for at in np.argsort(-times_us.max(axis=0), kind="stable") if shares[at] >= _VISIBLE_SHARE]
    rows = {"the whole time": times_us.sum(axis=1)}
    rows |= {list(names.values())[at]: times_us[:, at] for at in shown}
    if (rest := np.delete(times_us, shown, axis=1)).size:
        rows["the rest"] = rest.sum(axis=1)
    lengths = np.array(list(rows.values())) * [_units_per_us(result, selection) for result in results]

    thickness = 1 / (len(results) + 0.7)
    entries: dict[str, parts.Look | Artist] = {}
    with style.styled_figure(parts.WIDTH_INCHES, style.scaled(1.5 + 0.145 * len(rows) / thickness)) as figure:
        axes = figure.subplots()
        for number, label in enumerate(labels):
            turn, colour = divmod(number, len(style.PALETTE))
            look: parts.Look = {
                "facecolor": style.PALETTE[colour],
                "edgecolor": "white",
                "hatch": "//" * turn,
            }
            heights = np.arange(len(rows)) + (number - (len(results) - 1) / 2) * thickness
            bars = axes.barh(heights, lengths[:, number], thickness, linewidth=0, **look)
            texts = [number_text(length, 3) for length in lengths[:, number]]
            axes.bar_label(bars, texts, padding=3, fontsize=style.scaled(8))
            entries[f"{label} ({number + 1})" if label in entries else label] = look
        axes.axhline(0.5, color=style.GREY, linewidth=0.6)
        parts.lane_axis(axes, list(rows))
        parts.time_axis(axes, 0, lengths.max() * _room_for_labels(), parts.time_label(selection))
        titles = {case_title(result) for result in results}
        races = [
            f"{label}: {race_text(each)}" for label, each in zip(labels, results, strict=True) if each.races
        ]
        folded = parts.FOLDED_TOTALS_NOTE * any(result.trace.folded for result in results)
        first = "Where the time goes" + (f": {titles.pop()}" if len(titles) == 1 else "")
        parts.title(figure, first, *races, folded, alarming=bool(races))
        parts.legend(figure, entries)
    return figure


def _units_per_us(result: Outcome, selection: Selection) -> float:
    return result.resolved.arch.clock_mhz / selection.cycles_per_unit(result.trace)


def _room_for_labels() -> float:
    return 1 + 0.16 * style.scaled(1) ** 2
