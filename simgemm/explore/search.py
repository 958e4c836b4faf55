"""A search of a kernel's space that skips what cannot win."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice, takewhile
from operator import ne
from typing import Any, NamedTuple

from simgemm.cases.case import Case, Layer, Request, read_request
from simgemm.explore.lower_bound import lower_bound_us
from simgemm.run.simulation import time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import whole_number
from simgemm.support.workers import job_count, parallel_map
from simgemm.values.executor import find_races
from simgemm.views.text import counted

MAX_CANDIDATES = 20_000
_TIE_DIGITS = 9
_FIRST_FEW = 16


class RaceError(SimgemmError):
    """A tiling's time means nothing, as it lacks a wait."""


class NoTilingError(SimgemmError):
    """Every candidate is illegal."""


class Space:
    """The cases that differ from one request in a few values. It can be sent to a worker."""

    def __init__(self, layers: list[Layer], only_buildable: bool = False) -> None:
        self._layers, self._only_buildable = layers, only_buildable
        self.request = read_request(*layers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, (self._layers, self._only_buildable)

    def case(self, values: dict[str, Any]) -> Case:
        return self.request.changed(values).complete()

    def screen(self, values: dict[str, Any]) -> tuple[float, dict[str, Any]] | SimgemmError:
        """The lower bound and the whole case's values, or why the case cannot run."""
        try:
            case = self.case(values)
            if self._only_buildable and (objection := next(case.kernel.objections(), None)):
                return SimgemmError(objection)
            # Only a kernel that a user wrote is watched.
            if case.program.watch and (races := find_races(case.program)):
                return RaceError(str(races[0]))
            return lower_bound_us(case.program), {
                **case.problem.model_dump(),
                **case.kernel.params.model_dump(),
            }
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

    With `distinct`, a candidate is left out if an earlier one is the same case, or differs from it only in
    a value that leaves the time as it is.
    """
    top = whole_number(top, "top")
    jobs = job_count(jobs)
    problems: dict[int, SimgemmError] = {}
    searched = dict.fromkeys(name for candidate in candidates for name in candidate)
    choices: dict[int, list[Any]] = {}
    alike: dict[str, list[int]] = {}
    bounds: list[tuple[float, list[int]]] = []
    for at, found in enumerate(parallel_map(space.screen, candidates, jobs)):
        advance(0.2 / len(candidates))
        if isinstance(found, SimgemmError):
            problems[at] = found
        elif (key := repr(found[1])) in alike:
            alike[key] += [] if distinct else [at]
        else:
            choices[at] = [found[1].get(name) for name in searched]
            bounds.append((found[0], alike.setdefault(key, [at])))
    bounds.sort()

    timed: list[tuple[float, int]] = []

    def is_hopeful(bound: tuple[float, list[int]]) -> bool:
        # Of those that tie, only one is sure to be listed.
        times_us = (time_us for time_us, _ in timed)
        places = (time_us for time_us, _ in groupby(times_us)) if distinct else times_us
        return exhaustive or bound[0] <= next(islice(places, top - 1, None), bound[0])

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
        raise NoTilingError(
            f"No tiling can run, of {counted(len(candidates), 'candidate')}. The first: {problems[0]}"
        )
    listed = _without_variants(timed, choices) if distinct else (at for _, at in timed)
    return Ranking(list(islice(listed, top)), problems, simulated)


def _without_variants(timed: Sequence[tuple[float, int]], choices: dict[int, list[Any]]) -> Iterator[int]:
    for _, tie in groupby(timed, lambda each: each[0]):
        earlier: list[list[Any]] = []
        for _, at in tie:
            if all(sum(map(ne, choices[at], other)) != 1 for other in earlier):
                yield at
            earlier.append(choices[at])


def candidates_of(request: Request, of_library: bool = False) -> list[dict[str, Any]]:
    """The default tiling, then the kernel's search space without what the user has fixed."""
    problem = request.problem
    fixed = request.given | {name: getattr(problem, name) for name in problem.model_fields_set}
    offered = request.family.library_space if of_library else request.family.search_space
    space = list(islice(offered(problem, request.arch, fixed), MAX_CANDIDATES + 1))
    if len(space) > MAX_CANDIDATES:
        raise SimgemmError(
            f"The kernel {request.family.name} offers more than the limit of {MAX_CANDIDATES:,} candidates. "
            "Give some of its values, which are then held fixed."
        )
    free = ({name: value for name, value in each.items() if name not in fixed} for each in space)
    return list({repr(each): each for each in [{}, *free]}.values())
