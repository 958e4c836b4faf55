"""A search of a kernel's space that skips what cannot win."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice, takewhile
from operator import ne
from typing import Any

from simgemm.cases.case import Case, Layer, Request, read_request
from simgemm.engine.running import Folds
from simgemm.explore.lower_bound import lower_bound_us
from simgemm.run.result import Result
from simgemm.run.simulation import time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import whole_number
from simgemm.support.workers import job_count, parallel_map
from simgemm.values.executor import find_races
from simgemm.views.text import counted

MAX_CANDIDATES = 20_000
_TIE_DIGITS = 9
_FIRST_FEW = 16
_MOST_CASES_KEPT = 500
_SPARE_CONFIRMED = 2


class RaceError(SimgemmError):
    """A tiling's time means nothing, as it lacks a wait."""


class NoTilingError(SimgemmError):
    """Every candidate is illegal."""


class Space:
    """The cases that differ from one request in a few values. It can be sent to a worker."""

    def __init__(self, layers: list[Layer], only_buildable: bool = False) -> None:
        self._layers, self._only_buildable = layers, only_buildable
        self.request = read_request(*layers)
        self._cases: dict[str, Case] = {}
        self._results: dict[str, Result] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, (self._layers, self._only_buildable)

    def case(self, values: dict[str, Any]) -> Case:
        if not (case := self._cases.get(key := repr(values))):
            case = self.request.changed(values).complete()
            if len(self._cases) < _MOST_CASES_KEPT:
                self._cases[key] = case
        return case

    def result(self, values: dict[str, Any]) -> Result:
        """The estimate, kept for the report."""
        if (key := repr(values)) not in self._results:
            self._results[key] = time_case(self.case(values))
        return self._results[key]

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

    def time_us(self, values: dict[str, Any], folds: Folds) -> float | SimgemmError:
        try:
            return time_case(self.case(values), folds).time_us
        except SimgemmError as error:
            return SimgemmError(str(error))


class Ranking:
    """Candidates, to which more may be added, and the `top` fastest of them.

    They are timed with rough folds in the order of their lower bounds, until the next bound is above the
    `top`-th best time. `exhaustive` estimates them all. With `distinct`, a candidate is left out if an
    earlier one is the same case, or differs from it only in a value that leaves the time as it is.
    """

    def __init__(
        self, space: Space, top: int, exhaustive: bool = False, jobs: int | None = None, distinct: bool = True
    ) -> None:
        self.space, self._top, self._jobs = space, whole_number(top, "top"), job_count(jobs)
        self._exhaustive, self._distinct = exhaustive, distinct
        self.candidates: list[dict[str, Any]] = []
        self.problems: dict[int, SimgemmError] = {}
        self.values: dict[int, dict[str, Any]] = {}
        """The whole case of each legal candidate, by its place."""
        self.simulated = 0
        self._times_us: dict[int, float] = {}
        self._met: set[str] = set()

    @property
    def searched(self) -> list[str]:
        return list(dict.fromkeys(name for candidate in self.candidates for name in candidate))

    def add(
        self, candidates: list[dict[str, Any]], advance: Callable[[float], None] = lambda _: None
    ) -> None:
        if self._distinct:
            known = set(map(_key, self.candidates))
            candidates = list({key: each for each in candidates if (key := _key(each)) not in known}.values())
        first, bounds = len(self.candidates), []
        self.candidates += candidates
        for at, found in enumerate(parallel_map(self.space.screen, candidates, self._jobs), first):
            advance(0.2 / len(candidates))
            if isinstance(found, SimgemmError):
                self.problems[at] = found
            elif (key := repr(found[1])) not in self._met or not self._distinct:
                self._met.add(key)
                self.values[at] = found[1]
                bounds.append((found[0], at))
        bounds.sort()
        for time_us, (_, at) in zip(self._time_hopeful(bounds), bounds, strict=False):
            self.simulated += 1
            advance(0.8 / len(bounds))
            self._record(at, time_us)

    def leaders(self, count: int) -> list[int]:
        """Places among the candidates, fastest first so far. Of two that tie, the earlier wins."""
        timed = sorted((time_us, at) for at, time_us in self._times_us.items())
        if not self._distinct:
            return [at for _, at in timed[:count]]
        searched = self.searched
        choices = {at: [self.values[at].get(name) for name in searched] for _, at in timed}
        return list(islice(_without_variants(timed, choices), count))

    def best(self) -> list[int]:
        """The `top` leaders, once they and the next few have been estimated in full."""
        confirmed = set(self._times_us) if self._exhaustive else set()
        while doubtful := set(self.leaders(self._top + _SPARE_CONFIRMED)) - confirmed:
            for at in doubtful:
                try:
                    self._record(at, self.space.result(self.candidates[at]).time_us)
                except SimgemmError as error:
                    self._record(at, error)
            confirmed |= doubtful
        if not self._times_us:
            count = counted(len(self.candidates), "candidate")
            raise NoTilingError(f"No tiling can run, of {count}. The first: {self.problems[0]}")
        return self.leaders(self._top)

    def _record(self, at: int, time_us: float | SimgemmError) -> None:
        if isinstance(time_us, SimgemmError):
            self.problems[at] = time_us
            self._times_us.pop(at, None)
        else:
            self._times_us[at] = float(f"{time_us:.{_TIE_DIGITS}g}")

    def _is_hopeful(self, bound: tuple[float, int]) -> bool:
        # Of those that tie, only one is sure to be listed.
        times_us = self._times_us.values()
        places = sorted(set(times_us) if self._distinct else times_us)
        return self._exhaustive or len(places) < self._top or bound[0] <= places[self._top - 1]

    def _time_hopeful(self, bounds: list[tuple[float, int]]) -> Iterator[float | SimgemmError]:
        time_us = partial(self.space.time_us, folds=self._exhaustive or "roughly")
        # The first few tell how many more have a chance, and so whether workers are worth starting.
        for part in (bounds[:_FIRST_FEW], bounds[_FIRST_FEW:]):
            hopeful = (self.candidates[at] for _, at in takewhile(self._is_hopeful, part))
            yield from parallel_map(time_us, hopeful, self._jobs, sum(map(self._is_hopeful, part)))


def _key(candidate: dict[str, Any]) -> str:
    return repr(sorted(candidate.items()))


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
