"""The pictures, trace and page that one run is asked to write."""

from dataclasses import dataclass
from pathlib import Path

from simgemm.analysis.outcome import Outcome
from simgemm.support import writing
from simgemm.support.errors import SimgemmError
from simgemm.views.page import write_page
from simgemm.views.perfetto import write_perfetto
from simgemm.views.plots import draw, view_named
from simgemm.views.selection import Selection
from simgemm.views.style import check_figure_path, check_font_size, save_figure
from simgemm.views.text import counted


@dataclass(frozen=True)
class Outputs:
    plots: list[tuple[Path, str]]
    trace: Path | None
    html: Path | None
    selection: Selection
    font_size: float | None = None

    def __post_init__(self) -> None:
        check_font_size(self.font_size)

    @property
    def kinds(self) -> list[tuple[Path | None, writing.Kind]]:
        plots = [(path, writing.PLOT) for path, _ in self.plots]
        return [*plots, (self.trace, writing.TRACE), (self.html, writing.PAGE)]

    @property
    def paths(self) -> list[Path]:
        return [path for path, _ in self.kinds if path]

    def write(self, result: Outcome, force: bool) -> list[str]:
        """Returns a note for each thing that a file leaves out."""
        for path, view in self.plots:
            save_figure(draw(result, view, self.selection, self.font_size), path, force)
        return [
            f"{path}: {note}"
            for path, write in ((self.trace, write_perfetto), (self.html, write_page))
            if path
            for note in write(result, path, self.selection, force)
        ]


def pair_plots(paths: list[Path], views: list[str]) -> list[tuple[Path, str]]:
    """Each --plot with its --view, both checked. One view serves for all."""
    if len(views) > len(paths) or 1 < len(views) < len(paths):
        raise SimgemmError(
            f"--view is given {counted(len(views), 'time')} and --plot {counted(len(paths), 'time')}. "
            "Give a --plot FILE for each --view KIND."
        )
    for path in paths:
        check_figure_path(path)
    names = [view_named(view, "--view") for view in views] or ["timeline"]
    return [(path, names[at % len(names)]) for at, path in enumerate(paths)]
