"""Pictures of a result, as matplotlib figures. Each view has a module with a `draw`."""

import importlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from simgemm.analysis.outcome import Outcome
from simgemm.support.errors import SimgemmError, unknown
from simgemm.views.selection import Selection, select

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VIEWS = ("timeline", "buffers", "occupancy", "cores", "tiles", "roofline", "causes")


def plot(
    result: Outcome | Sequence[Outcome],
    view: str = "timeline",
    *,
    window_us: tuple[float | None, float | None] | str | None = None,
    cores: int | str | Iterable[int] | None = None,
    labels: Sequence[str] | None = None,
) -> "Figure":
    """Draw a result. Several results give their timelines on one axis, named by `labels`.

    `view` is timeline, buffers, occupancy, cores, tiles, roofline or causes. `window_us` is a start and
    an end, and `cores` a number, several, or "all".
    """
    view, selection = view_named(view), select(window_us, cores)
    if isinstance(result, Outcome):
        return draw(result, view, selection)
    if not (isinstance(result, Sequence) and result and all(isinstance(each, Outcome) for each in result)):
        raise SimgemmError(f"plot needs a result or a list of results, not {result!r}.")
    if view != "timeline":
        raise SimgemmError(f"The view {view} shows one result. Only timeline shows several.")
    if labels is not None and len(labels) != len(result):
        raise SimgemmError(f"There are {len(labels)} labels for {len(result)} results. Give one for each.")
    from simgemm.views.plots.timeline import draw_several

    return draw_several(result, labels, selection)


def view_named(name: str, where: str = "") -> str:
    if str(name).lower() not in VIEWS:
        raise unknown("view", name, VIEWS, where)
    return name.lower()


def draw(result: Outcome, view: str, selection: Selection) -> "Figure":
    figure: Figure = importlib.import_module(f"{__name__}.{view}").draw(result, selection)
    return figure
