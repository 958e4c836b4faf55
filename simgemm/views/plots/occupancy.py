"""For each pipe, the share of the time that it works and waits, over the run and averaged over cores."""

import numpy as np
from matplotlib.figure import Figure

from simgemm.analysis.outcome import Outcome
from simgemm.views import style
from simgemm.views.lanes import STATE_NAMES, Lanes, phase_ends
from simgemm.views.plots import parts
from simgemm.views.selection import Selection, cores_text


def draw(result: Outcome, selection: Selection) -> Figure:
    trace, scale = result.trace, selection.cycles_per_unit(result.trace)
    lanes, cores = Lanes(trace), selection.cores_or_all(trace)
    edges = np.linspace(*selection.window(trace), parts.BINS // 2 + 1)
    # A folded run's cores stand for other numbers of cores in each phase.
    weights = np.zeros((trace.program.arch.cores, len(trace.program.phases)))
    weights[trace.tiles.core, trace.tiles.phase] = trace.tiles.core_weight
    ends = phase_ends(trace)
    phase = np.minimum(np.searchsorted(ends, (edges[:-1] + edges[1:]) / 2), len(ends) - 1)
    counts = weights[cores][:, phase] if trace.folded else np.ones((len(cores), len(phase)))

    seen: set[int] = set()
    with style.styled_figure(parts.WIDTH_INCHES, style.scaled(1.7) + 1.05 * len(lanes.pipes)) as figure:
        panels = figure.subplots(len(lanes.pipes), sharex=True, squeeze=False)[:, 0]
        for axes, pipe in zip(panels, lanes.pipes, strict=True):
            shares = np.zeros((len(STATE_NAMES), len(phase)))
            for core, count in zip(cores, counts, strict=True):
                shares += lanes.spans(core, pipe).shares(edges, len(STATE_NAMES)) * count
            shares /= np.maximum(counts.sum(axis=0), 1)
            parts.stack(axes, edges / scale, shares, parts.STATE_LOOKS, 0, 1)
            seen.update(parts.visible_states(shares))
            axes.set_ylim(0, 1)
            axes.set_yticks((0, 0.5, 1), ("0%", "50%", "100%"))
            axes.set_ylabel(trace.pipe_names[pipe], rotation=0, ha="right", va="center")
            label = parts.time_label(selection, trace) * (axes is panels[-1])
            parts.time_axis(axes, edges[0] / scale, edges[-1] / scale, label)
        parts.mark_repeats(panels[0], trace, selection, (edges[0], edges[-1]))
        over = f"on core {cores[0]}" if len(cores) == 1 else f"as a mean over cores {cores_text(cores)}"
        parts.heading(
            figure, result, selection, f"Each pipe's share of the time, {over}. White: it has no more to do."
        )
        parts.legend(figure, {STATE_NAMES[state]: parts.STATE_LOOKS[state] for state in sorted(seen)})
    return figure
