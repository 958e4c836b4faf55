"""What the page can ask for. Each answer is worked out in a worker."""

import gc
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from simgemm.cases.case import read_request
from simgemm.explore.comparing import compare_variants
from simgemm.explore.tuning import best_case
from simgemm.run.simulation import estimate, run_layers, time_case
from simgemm.serve import sharing
from simgemm.serve.controls import SPLITS, controls
from simgemm.serve.figures import figures
from simgemm.serve.shelf import Shelf, Texts, as_texts, given_values
from simgemm.support.errors import SimgemmError
from simgemm.values.executor import find_races
from simgemm.views.html_summary import facts_html, sections_html
from simgemm.views.plots import VIEWS_OF_SEVERAL, plot
from simgemm.views.style import figure_bytes


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    values: Texts
    pinned: Texts | None = None
    core: int | None = None
    report: bool = False
    view: str = "timeline"
    format: Literal["png", "svg", "pdf"] = "png"
    time_unit: str = "us"
    font_size: float | None = None
    window_us: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None


Answer = dict[str, Any] | bytes


def picture(shelf: Shelf, question: Question) -> Answer:
    """A case that is understood but cannot run still gets its controls, so that it can be put right."""
    layers = shelf.layers(question.values)
    request = read_request(*layers)
    given = given_values(layers, request)
    try:
        case = request.complete()
        result = time_case(case)
    except SimgemmError as error:
        return {
            "error": str(error),
            "given": as_texts(given),
            "controls": controls(shelf, request, request.given),
        }
    if case.program.watch:
        result.races = find_races(case.program)
    return {
        "given": as_texts(given),
        "controls": controls(shelf, case.request, case.kernel.params.model_dump()),
        "command": sharing.command(given),
        "scenario": sharing.scenario(given, shelf),
        "report": facts_html(result) + f'<div id="sections">{sections_html(result)}</div>'
        if question.report
        else "",
    } | figures(result, question.core)


def tuned(shelf: Shelf, question: Question) -> Answer:
    """The kernel's best tiling, whatever tiling was given."""
    layers = shelf.layers(question.values)
    request = read_request(*layers)
    given = given_values(layers, request) | {"kernel": str(request.family.file or request.family.name)}
    fixed = {name: value for name, value in given.items() if name not in {*request.given, *SPLITS}}
    best = best_case(shelf.layers(as_texts(fixed)))
    tiling = {name: value for name, value in best.values.items() if name in {*best.request.given, *SPLITS}}
    return {"given": as_texts(fixed | {name: value for name, value in tiling.items() if value is not None})}


def image(shelf: Shelf, question: Question) -> Answer:
    result = run_layers(shelf.layers(question.values), {}, fast=True)
    window = question.window_us and (question.window_us[0], question.window_us[1])
    look: dict[str, Any] = {
        "time_unit": question.time_unit,
        "font_size": question.font_size,
        "window_us": window,
    }
    if question.pinned and question.view in VIEWS_OF_SEVERAL:
        pinned = run_layers(shelf.layers(question.pinned), {}, fast=True)
        figure = plot([pinned, result], question.view, **look)
    else:
        core = question.core if question.view in ("timeline", "buffers") else None
        figure = plot(result, question.view, cores=core, **look)
    return figure_bytes(figure, question.format)


def bits(shelf: Shelf, question: Question) -> Answer:
    """The values, checked against float64 and against those of the pinned run."""
    cases = {"pinned": question.pinned, "this": question.values}
    variants = [(label, shelf.layers(values)) for label, values in cases.items() if values]
    comparison = compare_variants(variants, {}, fast=True, verify=True, seed=0, tune=False)
    lines = [
        f"{label.capitalize()} run: {result.verification}"
        for label, result in zip(comparison.labels, comparison.results, strict=True)
    ]
    if question.pinned and (apart := comparison.bits[1]):
        lines.append(f"{apart.differing_elements:,} of {apart.elements:,} elements differ between the two.")
    elif question.pinned:
        lines.append("The two have other inputs, so their bits cannot be compared.")
    return {"lines": lines}


ANSWERS: dict[str, Callable[[Shelf, Question], Answer]] = {
    "picture": picture,
    "tune": tuned,
    "image": image,
    "bits": bits,
}


def warm_up(shelf: Shelf) -> None:
    """Load the compiled engine and all the kernels, so that no drag waits for them."""
    values: dict[str, Any] = {"arch": "h100-sxm", "m": 512, "n": 512, "k": 512}
    estimate(engine="compiled", **values)
    picture(shelf, Question(values=as_texts(values), report=True))
    # Looking through all that is loaded would hold up an answer now and then.
    gc.freeze()
