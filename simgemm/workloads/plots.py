"""Where a workload's time goes, and its throughput against its latency."""

from collections import Counter
from itertools import cycle
from typing import TYPE_CHECKING

from simgemm.support.errors import SimgemmError
from simgemm.views.style import GREY, PALETTE, styled_figure
from simgemm.views.text import number_text
from simgemm.workloads.records import KIND_TOTALS, Run, Total
from simgemm.workloads.text import KIND_WORDS, step_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS = 24
_WIDEST_LINEAR = 30
_COLOURS = dict(zip(KIND_TOTALS, PALETTE, strict=False))


def draw(title: str, labelled: list[tuple[str, Run]]) -> "Figure":
    """Runs with one label lie on one line."""
    timed = [(label, run.total) for label, run in labelled if run.total.time_us]
    if not (timed or any(op.time_us for op in labelled[0][1].ops)):
        raise SimgemmError(f"There is nothing to plot. {labelled[0][1].total.problem}")
    has_rates = len(timed) > 1 and all(total.tokens_per_s for _, total in timed)
    with styled_figure(13 if has_rates else 9, 5.5) as figure:
        axes = figure.subplots(1, 1 + has_rates, squeeze=False)[0]
        if len(timed) > 1:
            _shares(axes[0], timed)
        else:
            label, run = next((each for each in labelled if each[1].total.time_us), labelled[0])
            _launches(axes[0], run)
            title = ", ".join(filter(None, [title, label, step_text(run.total)]))
        if has_rates:
            _throughput(axes[1], timed)
        figure.suptitle(title, parse_math=False)
    return figure


def _launches(axes: "Axes", run: Run) -> None:
    times: Counter[tuple[str, str]] = Counter()
    for op in run.ops:
        times[op.kind, op.name.split(".")[0] if op.kind == "elementwise" else op.name] += op.all_us  # type: ignore[assignment]
    longest = times.most_common(_MOST_BARS)
    for kind, colour in _COLOURS.items():
        if own := [(at, time_us / 1e3) for at, ((of, _), time_us) in enumerate(longest) if of == kind]:
            places, times_ms = zip(*own, strict=True)
            bars = axes.barh(places, times_ms, color=colour, label=KIND_WORDS[kind])
            axes.bar_label(bars, [f"{each * 1e3 / times.total():.1%}" for each in times_ms], padding=3)
    axes.set_yticks(range(len(longest)), [name[:40] for (_, name), _ in longest], parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set(xlabel="time of all its launches (ms)", title="Where the time goes")
    axes.legend(loc="lower right")


def _shares(axes: "Axes", timed: list[tuple[str, Total]]) -> None:
    shown = timed[:: -(-len(timed) // _MOST_BARS)]
    has_labels, left = len({label for label, _ in timed}) > 1, [0.0] * len(shown)
    for kind, name in KIND_TOTALS.items():
        if any(shares := [100 * getattr(total, name) / total.time_us for _, total in shown]):
            bars = axes.barh(
                range(len(shown)), shares, left=left, color=_COLOURS[kind], label=KIND_WORDS[kind]
            )
            left = [start + share for start, share in zip(left, shares, strict=True)]
    axes.bar_label(
        bars, [f"{number_text((total.time_us or 0) / 1e3, 3)} ms" for _, total in shown], padding=3
    )
    names = [", ".join(filter(None, [label * has_labels, step_text(total)])) for label, total in shown]
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.invert_yaxis()
    axes.set(
        xlabel="share of the time (%)", xlim=(0, 120), xticks=range(0, 101, 25), title="Where the time goes"
    )
    axes.legend(loc="upper center", bbox_to_anchor=(0.4, -0.1), ncols=len(KIND_TOTALS), frameon=False)


def _throughput(axes: "Axes", timed: list[tuple[str, Total]]) -> None:
    """A line runs along the last of tokens, context and sequences that varies."""
    varied = [
        name for name in ("tokens", "sequences") if len({getattr(total, name) for _, total in timed}) > 1
    ]
    along = varied[-1] if varied else "context"
    held = [
        name for name in ("tokens", "context") if name != along and (name, along) != ("context", "tokens")
    ]
    held = [name for name in held if len({getattr(total, name) for _, total in timed}) > 1]
    lines: dict[str, list[Total]] = {}
    for label, total in timed:
        lines.setdefault(
            ", ".join([label, *(f"{name} {getattr(total, name):,}" for name in held)]), []
        ).append(total)
    for (label, totals), marker in zip(lines.items(), cycle("osD^v"), strict=False):
        points = [((each.time_us or 0) / 1e3, each.tokens_per_s or 0) for each in totals]
        axes.plot(*zip(*points, strict=True), marker=marker, label=label)
        for total, point in zip(totals, points, strict=True) if len(timed) <= _MOST_BARS else ():
            axes.annotate(
                f"{getattr(total, along):,}", point, (5, -10), textcoords="offset points", color=GREY
            )
    for name, set_scale, set_limits in (
        ("time_us", axes.set_xscale, axes.set_xlim),
        ("tokens_per_s", axes.set_yscale, axes.set_ylim),
    ):
        values = [getattr(total, name) for _, total in timed]
        if max(values) > _WIDEST_LINEAR * min(values):
            set_scale("log")
        else:
            set_limits(0, None)
    axes.set(xlabel="latency of a step (ms)", ylabel="tokens a second")
    axes.set_title(f"Throughput against latency, by {along}")
    if len(lines) <= _MOST_BARS // 2:
        axes.legend()
