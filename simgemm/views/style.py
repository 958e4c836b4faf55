"""The look that all plots share, and saving them. Needs no display, and loads matplotlib only to draw."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgemm.support import writing
from simgemm.support.errors import SimgemmError, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, RED, YELLOW = "#56B4E9", "#D55E00", "#F0E442"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, YELLOW)
SLOT_COLOURS = (BLUE, ORANGE, SKY, PURPLE, YELLOW, GREEN)
INK, GREY, FAINT, SLATE = "#222222", "#6B6B6B", "#E4E4E4", "#3B4F63"
COLOUR_MAP = "viridis"
FONT_POINTS = 9
MIN_FONT_POINTS, MAX_FONT_POINTS = 6, 20

_text_scale = ContextVar("text_scale", default=1.0)

# Without these, each file would carry the time of day.
_METADATA: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SETTINGS: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.dpi": 120,
    "grid.color": FAINT,
    "hatch.linewidth": 0.7,
    "image.cmap": COLOUR_MAP,
    "legend.frameon": False,
    "svg.hashsalt": "simgemm",
    "text.color": INK,
    # A `$` in a user's name is not a formula.
    "text.parse_math": False,
}


def check_font_size(size: object) -> None:
    if size is not None and not (
        isinstance(size, Real) and MIN_FONT_POINTS <= float(size) <= MAX_FONT_POINTS
    ):
        raise SimgemmError(
            f"The font size {shown(size)} must be a number of points from {MIN_FONT_POINTS} to "
            f"{MAX_FONT_POINTS}."
        )


@contextmanager
def lettering(font_size: float | None) -> Iterator[None]:
    """Figures drawn inside have text of this size. They keep their width, and grow taller to make room."""
    check_font_size(font_size)
    token = _text_scale.set((font_size or FONT_POINTS) / FONT_POINTS)
    try:
        yield
    finally:
        _text_scale.reset(token)


def scaled(length: float) -> float:
    """A length that goes with the size of the text, given for the usual size."""
    return length * _text_scale.get()


@contextmanager
def styled_figure(width_inches: float = 10, height_inches: float = 5) -> Iterator["Figure"]:
    """Yield an empty figure with a constrained layout. Draw on it inside the `with` block."""
    from matplotlib.ticker import FuncFormatter, LogFormatter, NullFormatter

    with _settings():
        figure = _figure_class()(figsize=(width_inches, height_inches), layout="constrained")
        yield figure
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                # Ticks that are made later, outside these settings, copy the first.
                axis.get_major_ticks(1)
                # The default labels of a logarithmic axis are formulas.
                if isinstance(axis.get_major_formatter(), LogFormatter):
                    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
                if isinstance(axis.get_minor_formatter(), LogFormatter):
                    axis.set_minor_formatter(NullFormatter())


def check_figure_path(path: Path | None) -> None:
    """Refuse a suffix that names no picture format. Call it before long work, beside `check_outputs`."""
    if path is not None and path.suffix[1:].lower() not in _METADATA:
        raise SimgemmError(f"Cannot write the plot {path}: its name must end in .png, .svg or .pdf.")


def save_figure(figure: "Figure", path: Path, force: bool = False) -> None:
    """Write a PNG, SVG or PDF atomically. The same figure always gives the same bytes."""
    check_figure_path(path)
    with writing.replacing(path, writing.PLOT, force) as draft:
        draft.write_bytes(figure_bytes(figure, path.suffix[1:].lower()))


def figure_bytes(figure: "Figure", kind: str = "png") -> bytes:
    picture = io.BytesIO()
    with _settings():
        figure.savefig(picture, format=kind, metadata=_METADATA[kind])
    return picture.getvalue()


def _settings() -> AbstractContextManager[None]:
    import matplotlib.style
    from cycler import cycler

    sizes = {"font.size": scaled(FONT_POINTS), "axes.titlesize": scaled(10), "figure.titlesize": scaled(11)}
    own = _SETTINGS | sizes | {"axes.prop_cycle": cycler(color=PALETTE)}
    return matplotlib.style.context(["default", own])


@cache
def _figure_class() -> "type[Figure]":
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        """Shows itself in Jupyter even if pyplot was never imported."""

        def _repr_png_(self) -> bytes:
            return figure_bytes(self)

    return NotebookFigure
