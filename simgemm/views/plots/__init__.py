"""Pictures of a result, as matplotlib figures. Each view has a module with a `draw`."""

import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from simgemm.analysis.outcome import Outcome
from simgemm.support.errors import SimgemmError, unknown
from simgemm.views.captions import case_labels
from simgemm.views.selection import Selection, select
from simgemm.views.style import lettering

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VIEWS = ("timeline", "buffers", "occupancy", "cores", "tiles", "roofline", "causes")
VIEWS_OF_SEVERAL = ("timeline", "causes")
MAX_RESULTS = 16


def plot(
    result: Outcome | Sequence[Outcome],
    view: str = "timeline",
    *,
    window_us: tuple[float | None, float | None] | str | None = None,
    cores: int | str | Iterable[int] | None = None,
    labels: Sequence[str] | None = None,
    time_unit: str = "us",
    font_size: float | None = None,
) -> "Figure":
    """Draw a result. Several results give their timelines or their causes on one axis, named by `labels`.

    `view` is timeline, buffers, occupancy, cores, tiles, roofline or causes. `window_us` is a start and
    an end, and `cores` a number, several, or "all". `time_unit` is us or cycles, and `font_size` in points.
    """
    view, selection = view_named(view), select(window_us, cores, time_unit)
    if isinstance(result, Outcome):
        return draw(result, view, selection, font_size)
    if not (isinstance(result, Sequence) and result and all(isinstance(each, Outcome) for each in result)):
        raise SimgemmError(f"plot needs a result or a list of results, not {result!r}.")
    check_several(view, len(result))
    if labels is not None and len(labels) != len(result):
        raise SimgemmError(f"There are {len(labels)} labels for {len(result)} results. Give one for each.")
    with lettering(font_size):
        figure: Figure = _module(view).draw_several(result, labels or case_labels(result), selection)
    return figure


def check_several(view: str, count: int) -> None:
    if view not in VIEWS_OF_SEVERAL:
        raise SimgemmError(f"The view {view} shows one result. Only timeline and causes show several.")
    if count > MAX_RESULTS:
        raise SimgemmError(f"One plot has room for {MAX_RESULTS} cases, not {count}.")


def view_named(name: str, where: str = "") -> str:
    if str(name).lower() not in VIEWS:
        raise unknown("view", name, VIEWS, where)
    return name.lower()


def draw(result: Outcome, view: str, selection: Selection, font_size: float | None = None) -> "Figure":
    with lettering(font_size):
        figure: Figure = _module(view).draw(result, selection)
    return figure


def _module(view: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{view}")
