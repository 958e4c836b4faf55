"""Where the time goes: by period of the run, and by cause."""

from matplotlib.figure import Figure

from simgemm.analysis.outcome import Outcome
from simgemm.views import style
from simgemm.views.plots import parts
from simgemm.views.selection import Selection
from simgemm.views.text import number_text


def draw(result: Outcome, selection: Selection) -> Figure:
    breakdown = result.breakdown
    causes = {breakdown.labels[cause]: time_us for cause, time_us in breakdown.causes_us.items()}
    groups = {"By cause": causes, "By period": breakdown.periods_us}
    heights = [len(times) + 0.5 for times in groups.values()]
    with style.styled_figure(parts.WIDTH_INCHES, 1.8 + 0.3 * sum(heights)) as figure:
        panels = figure.subplots(2, sharex=True, height_ratios=heights)
        for axes, (name, times), colour in zip(panels, groups.items(), style.PALETTE, strict=False):
            # Each bar starts where the one above ends, so that they can be seen to add up.
            lengths = list(times.values())
            starts = [sum(lengths[:at]) for at in range(len(lengths))]
            bars = axes.barh(range(len(lengths)), lengths, 0.7, starts, color=colour)
            texts = [f"{number_text(time, 3)} \u00b5s, {time / result.time_us:.0%}" for time in lengths]
            axes.bar_label(bars, texts, padding=3, fontsize=8)
            axes.set_title(name)
            parts.lane_axis(axes, list(times))
            parts.time_axis(axes, 0, result.time_us * 1.14, labelled=axes is panels[-1])
        parts.heading(figure, result, result.bound)
    return figure
