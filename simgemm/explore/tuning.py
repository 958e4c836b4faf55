"""The best tilings of a case: a search of the kernel's space that skips what cannot win."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from simgemm.analysis.causes import break_down
from simgemm.cases.case import Case, Layer, Request, read_request
from simgemm.explore.lower_bound import lower_bound_us
from simgemm.explore.report import Report, flat_case, gain_percent, headline, percent_text
from simgemm.run.result import Result
from simgemm.run.simulation import python_layers, time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import whole_number
from simgemm.support.progress import progress
from simgemm.support.workers import job_count, parallel_map
from simgemm.views.text import cell_text, counted, number_text, table

MAX_CANDIDATES = 20_000
_TIE_DIGITS = 9
_FIRST_FEW = 16


@dataclass(frozen=True)
class Tiling:
    case: dict[str, Any]
    time_us: float
    tflops: float
    gain_percent: float | None
    """The share of the default tiling's time that it saves; None if the default cannot run."""
    limiter: str
    bound: str
    source: str
    """The tiling as the vendor's library wants it."""


@dataclass(frozen=True, repr=False)
class Tuning(Report, Sequence[Tiling]):
    """The best tilings, best first."""

    tilings: list[Tiling]
    default: Tiling | None
    candidates: int
    legal: int
    simulated: int
    trust: str
    searched: list[str] = field(default_factory=list)
    """The names whose values were searched."""

    def __getitem__(self, index: Any) -> Any:
        return self.tilings[index]

    def __len__(self) -> int:
        return len(self.tilings)

    def to_data(self) -> list[dict[str, Any]]:
        return [asdict(tiling) | {"trust": self.trust} for tiling in self.tilings]

    def rows(self) -> Iterator[dict[str, Any]]:
        for rank, tiling in enumerate(self.tilings, 1):
            figures = {name: getattr(tiling, name) for name in ("tflops", "gain_percent", "limiter")}
            yield {"rank": rank} | flat_case(tiling.case) | {"predicted_us": tiling.time_us} | figures

    def __str__(self) -> str:
        best = self.tilings[0]
        ranked = [(str(rank), tiling) for rank, tiling in enumerate(self.tilings, 1)]
        rows = [
            [
                rank,
                *(cell_text(tiling.case[name]) for name in self.searched),
                tiling.time_us,
                tiling.tflops,
                percent_text(tiling.gain_percent),
                tiling.limiter,
            ]
            for rank, tiling in ranked + ([("default", self.default)] if self.default else [])
        ]
        return "\n".join(
            [
                headline(best.case),
                f"{counted(self.candidates, 'tiling')}: {self.legal:,} legal, {self.simulated:,} simulated",
                "",
                table(rows, ["", *self.searched, "time us", "TFLOP/s", "gain", "bound by"]),
                "",
                f"The best takes {number_text(best.time_us)} us. {best.bound}",
                f"Trust: {self.trust}",
                "",
                best.source,
            ]
        )


def tune(
    scenario: str | Path | None = None,
    *,
    top: int = 5,
    exhaustive: bool = False,
    jobs: int | None = None,
    **values: Any,
) -> Tuning:
    """The `top` best tilings of a case, with the values that are given held fixed.

    `exhaustive` simulates every legal candidate, and not only those that the lower bound leaves a chance.
    """
    return tune_layers(python_layers(scenario, values), top, exhaustive, jobs)


def tune_layers(
    layers: list[Layer], top: int = 5, exhaustive: bool = False, jobs: int | None = None
) -> Tuning:
    space = Space(layers)
    space.request.check_support()
    candidates = candidates_of(space.request)
    with progress("tune", 1) as advance:
        ranking = rank(space, candidates, top, exhaustive, jobs, advance)
    default = None if 0 in ranking.problems else time_case(space.case({}))
    results = [time_case(space.case(candidates[at])) for at in ranking.best]
    tilings = [_tiling(result, default) for result in results]
    names = dict.fromkeys(name for candidate in candidates for name in candidate)
    return Tuning(
        tilings,
        _tiling(default, default) if default else None,
        len(candidates),
        len(candidates) - len(ranking.problems),
        ranking.simulated,
        results[0].trust.time,
        [name for name in names if name in tilings[0].case],
    )


def best_case(layers: list[Layer]) -> Case:
    """The fastest tiling, found in this process and without a progress bar."""
    space = Space(layers)
    candidates = candidates_of(space.request)
    return space.case(candidates[rank(space, candidates, 1, jobs=1).best[0]])


class Space:
    """The cases that differ from one request in a few values. It can be sent to a worker."""

    def __init__(self, layers: list[Layer]) -> None:
        self._layers = layers
        self.request = read_request(*layers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, (self._layers,)

    def case(self, values: dict[str, Any]) -> Case:
        return self.request.changed(values).complete()

    def screen(self, values: dict[str, Any]) -> tuple[float, str] | SimgemmError:
        """The lower bound and a key that equal cases share, or why the case cannot run."""
        try:
            case = self.case(values)
            return lower_bound_us(case.program), repr(case.values)
        except SimgemmError as error:
            return SimgemmError(str(error))

    def time_us(self, values: dict[str, Any]) -> float | SimgemmError:
        try:
            return time_case(self.case(values)).time_us
        except SimgemmError as error:
            return SimgemmError(str(error))


class Ranking(NamedTuple):
    best: list[int]
    """Places among the candidates, fastest first. Of two that tie, the earlier wins."""
    problems: dict[int, SimgemmError]
    simulated: int


def rank(
    space: Space,
    candidates: list[dict[str, Any]],
    top: int,
    exhaustive: bool = False,
    jobs: int | None = None,
    advance: Callable[[float], None] = lambda _: None,
    distinct: bool = True,
) -> Ranking:
    """Simulate in the order of the lower bounds, until the next bound is above the `top`-th best time.

    With `distinct`, only the first of several candidates that give the same case is listed.
    """
    top = whole_number(top, "top")
    jobs = job_count(jobs)
    problems: dict[int, SimgemmError] = {}
    alike: dict[str, list[int]] = {}
    bounds: list[tuple[float, list[int]]] = []
    for at, found in enumerate(parallel_map(space.screen, candidates, jobs)):
        advance(0.2 / len(candidates))
        if isinstance(found, SimgemmError):
            problems[at] = found
        elif found[1] in alike:
            alike[found[1]] += [] if distinct else [at]
        else:
            bounds.append((found[0], alike.setdefault(found[1], [at])))
    bounds.sort()

    timed: list[tuple[float, int]] = []

    def is_hopeful(bound: tuple[float, list[int]]) -> bool:
        return exhaustive or len(timed) < top or bound[0] <= timed[top - 1][0]

    def times() -> Iterator[float | SimgemmError]:
        # The first few tell how many more have a chance, and so whether workers are worth starting.
        for part in (bounds[:_FIRST_FEW], bounds[_FIRST_FEW:]):
            hopeful = (candidates[same[0]] for _, same in takewhile(is_hopeful, part))
            yield from parallel_map(space.time_us, hopeful, jobs, sum(map(is_hopeful, part)))

    simulated = 0
    for time_us, (_, same) in zip(times(), bounds, strict=False):
        simulated += 1
        advance(0.8 / len(bounds))
        for at in same:
            if isinstance(time_us, SimgemmError):
                problems[at] = time_us
            else:
                insort(timed, (float(f"{time_us:.{_TIE_DIGITS}g}"), at))
    if not timed:
        raise SimgemmError(
            f"No tiling can run, of {counted(len(candidates), 'candidate')}. The first: {problems[0]}"
        )
    return Ranking([at for _, at in timed[:top]], problems, simulated)


def candidates_of(request: Request) -> list[dict[str, Any]]:
    """The default tiling, then the kernel's search space without what the user has fixed."""
    problem = request.problem
    fixed = request.given | {name: getattr(problem, name) for name in problem.model_fields_set}
    space = list(islice(request.family.search_space(problem, request.arch, fixed), MAX_CANDIDATES + 1))
    if len(space) > MAX_CANDIDATES:
        raise SimgemmError(
            f"The kernel {request.family.name} offers more than the limit of {MAX_CANDIDATES:,} candidates. "
            "Give some of its values, which are then held fixed."
        )
    free = ({name: value for name, value in each.items() if name not in fixed} for each in space)
    return list({repr(each): each for each in [{}, *free]}.values())


def _tiling(result: Result, default: Result | None) -> Tiling:
    breakdown = break_down(result.trace)
    return Tiling(
        result.case,
        result.time_us,
        result.tflops,
        gain_percent(default.time_us, result.time_us) if default else None,
        breakdown.limiter,
        breakdown.bound,
        result.resolved.kernel.source(),
    )
