"""The chip's roofs, with this case placed by its traffic through each memory level."""

from itertools import cycle

from matplotlib.figure import Figure

from simgemm.analysis.outcome import Outcome
from simgemm.views import style
from simgemm.views.plots import parts
from simgemm.views.roofs import roofs_of
from simgemm.views.selection import Selection
from simgemm.views.text import number_text


def draw(result: Outcome, selection: Selection) -> Figure:
    peak, rates_tb_per_s, intensities, best = roofs_of(result)
    landmarks = [best, *intensities.values(), *(peak / rate for rate in rates_tb_per_s.values())]
    left, right = min(landmarks) / 8, max(landmarks) * 8

    with style.styled_figure(parts.WIDTH_INCHES, 3.5 + style.scaled(2.5)) as figure:
        axes = figure.subplots()
        axes.set(xscale="log", yscale="log", xlim=(left, right))
        ridge = peak / max(rates_tb_per_s.values())
        peak_label = f"peak: {number_text(peak)} TFLOP/s"
        axes.plot((ridge, right), (peak, peak), color=style.INK, linewidth=2, label=peak_label)
        looks = zip(cycle(style.PALETTE), cycle("os^Dv"), cycle(("-", "--", "-.")))
        for (name, rate), (colour, marker, dashes) in zip(rates_tb_per_s.items(), looks, strict=False):
            label = f"{name}: {number_text(rate * 1e3)} GB/s"
            axes.plot((left, peak / rate), (left * rate, peak), dashes, color=colour, label=label)
            if intensity := intensities.get(name):
                label = f"this case at {name}: {number_text(intensity, 3)} FLOP/B"
                look: parts.Look = {"markersize": 9, "markeredgewidth": 2, "fillstyle": "none", "zorder": 3}
                axes.plot(intensity, result.tflops, marker, color=colour, label=label, **look)
        label = f"each byte moved once: {number_text(best, 3)} FLOP/B"
        axes.axvline(best, color=style.GREY, linestyle=":", label=label)
        axes.set_ylim(min(result.tflops / 3, left * min(rates_tb_per_s.values()), peak / 30), peak * 2)
        axes.set(xlabel="arithmetic intensity (FLOP/B)", ylabel="speed (TFLOP/s)")
        axes.grid()
        lines, labels = axes.get_legend_handles_labels()
        parts.legend(figure, dict(zip(labels, lines, strict=True)))
        parts.heading(figure, result, selection, result.bound, shows_ops=False)
    return figure
