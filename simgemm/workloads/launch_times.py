"""The time of each distinct launch on a chip, with whatever stands in for those that it cannot run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from simgemm.cases.case import Case, Layer, read_request
from simgemm.engine.engines import expect_many_runs
from simgemm.explore.tuning import best_case
from simgemm.run.simulation import time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up
from simgemm.support.progress import progress
from simgemm.support.workers import parallel_map
from simgemm.workloads import links
from simgemm.workloads.chips import Chip
from simgemm.workloads.launches import Alternative, Launch
from simgemm.workloads.records import Timing

_PADDINGS = [(axes, step) for step in (8, 16, 32, 64, 128, 256) for axes in ("n", "k", "m", "nk", "mnk")]
_MANY_LAUNCHES = 10
_NO_LINKS = "left out: the arch has no link figures"


class Job(NamedTuple):
    chip: Chip
    launch: Launch
    is_sustained: bool

    @property
    def key(self) -> tuple[str, str, bool]:
        return repr(self.chip.layer.values), self.launch.key, self.is_sustained


class Outcome(NamedTuple):
    parts: list[tuple[Launch, Timing]]
    note: str = ""
    """How it was changed, and why."""


@dataclass
class Timer:
    """It remembers, so that the points of a sweep share their launches."""

    tune: bool
    jobs: int
    _known: dict[tuple[str, str, bool], Timing] = field(default_factory=dict)

    def prepare(self, jobs: Iterable[Job]) -> None:
        """Time them all together, and then the stand-ins of those that were refused."""
        waiting = list({job.key: job for job in jobs}.values())
        if len(waiting) >= _MANY_LAUNCHES:
            expect_many_runs()
        while needed := {each.key: each for job in waiting for each in self._missing(job)}:
            with progress("workload", len(needed)) as advance:
                timings = parallel_map(partial(_time, self.tune), list(needed.values()), self.jobs)
                for key, timing in zip(needed, timings, strict=True):
                    self._known[key] = timing
                    advance(1)

    def outcome(self, job: Job) -> Outcome:
        own, (chosen, reason) = self._known[job.key], self._first_possible(job)
        if not (own.problem and chosen):
            return Outcome([(job.launch, own)])
        parts = [
            (replace(each, count=each.count * job.launch.count), self._known[job._replace(launch=each).key])
            for each in chosen.launches
        ]
        if (recorded_us := job.launch.recorded_us) is not None:
            shares = [timing.time_us or 0 for _, timing in parts]
            parts = [
                (replace(each, recorded_us=recorded_us * share / sum(shares)), timing)
                for (each, timing), share in zip(parts, shares, strict=True)
            ]
        return Outcome(parts, chosen.how and f"{chosen.how}. {reason}")

    def _first_possible(self, job: Job) -> tuple[Alternative | None, str]:
        """The first way to run it of which no part is known to be refused, and why the one before was."""
        reason = ""
        for way in (Alternative("", (job.launch,)), *job.launch.instead):
            timings = (self._known.get(job._replace(launch=each).key) for each in way.launches)
            if not (problem := next((each.problem for each in timings if each and each.problem), None)):
                return way, reason
            reason = problem
        return None, reason

    def _missing(self, job: Job) -> Iterator[Job]:
        way, _ = self._first_possible(job)
        parts = (job._replace(launch=each) for each in (way.launches if way else ()))
        return (each for each in parts if each.key not in self._known)


def _time(tune: bool, job: Job) -> Timing:
    chip, launch, is_sustained = job
    if launch.problem:
        return Timing(problem=launch.problem)
    if launch.kind == "communication":
        time_us = links.collective_us(chip.board, *launch.fixed.values())
        energy_uj = None if chip.idle_w is None else chip.idle_w * (time_us or 0)
        trust = links.TRUST if time_us else _NO_LINKS
        return Timing(launch.fixed, time_us or 0.0, energy_uj, limiter="formula", trust=trust)
    try:
        request = read_request(*chip.layers(launch, is_sustained, {}))
        request.check_support()
    except SimgemmError as error:
        return Timing(problem=str(error))
    problem = None
    for sizes in _sizes_to_try(launch):
        try:
            result = time_case(
                _case(chip.layers(launch, is_sustained, sizes), tune and launch.kind != "elementwise")
            )
        except SimgemmError as error:
            problem = problem or str(error)
            continue
        kernel = result.resolved.kernel
        objection = next(kernel.objections(), None) if tune else None
        return Timing(
            result.case,
            result.time_us,
            result.energy_uj,
            request.problem.flops,
            result.breakdown.limiter,
            problem is not None,
            result.trust.time,
            objection=objection and f"{kernel.library()} cannot build this tiling: {objection}.",
        )
    return Timing(problem=problem)


def _case(layers: list[Layer], tune: bool) -> Case:
    return best_case(layers) if tune else read_request(*layers).complete()


def _sizes_to_try(launch: Launch) -> Iterator[dict[str, int]]:
    """Its own sizes, then ever more padded ones, for a kernel that takes only aligned sizes."""
    yield {}
    free = {"gemm": "mnk", "grouped": "nk"}.get(launch.op, "")
    sizes = {axis: launch.fixed[axis] for axis in free}
    padded = (
        sizes | {axis: round_up(sizes[axis], step) for axis in axes if axis in free}
        for axes, step in _PADDINGS
    )
    yield from {repr(each): each for each in padded if each != sizes}.values()
