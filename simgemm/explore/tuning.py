"""The best tilings of a case, and the code of the best one that the vendor's library can build."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from simgemm.analysis.causes import break_down
from simgemm.cases.case import Case, Layer, read_request, resolve
from simgemm.explore.report import Report, differing, flat_case, gain_percent, headline, percent_text
from simgemm.explore.search import NoTilingError, RaceError, Ranking, Space
from simgemm.explore.widening import Lists, search, take_lists
from simgemm.run.result import Result
from simgemm.run.simulation import python_layers
from simgemm.support.errors import SimgemmError
from simgemm.support.garbage import collecting_rarely
from simgemm.support.progress import progress
from simgemm.views.text import cell_text, counted, number_text, table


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
    """The tiling as the vendor's library wants it. Empty if there is an objection."""
    objection: str | None
    """Why that library cannot build it as it was timed."""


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
    buildable: Tiling | None = None
    """The best tiling that the vendor's library can build, if it can build any."""
    races: list[str] = field(default_factory=list)
    """A race of each tiling that was left out for having one."""

    def __getitem__(self, index: Any) -> Any:
        return self.tilings[index]

    def __len__(self) -> int:
        return len(self.tilings)

    def to_data(self) -> list[dict[str, Any]]:
        shared = {"trust": self.trust, "buildable": self.buildable and asdict(self.buildable)}
        return [asdict(tiling) | shared for tiling in self.tilings]

    def rows(self) -> Iterator[dict[str, Any]]:
        for place, tiling in enumerate(self.tilings, 1):
            figures = {name: getattr(tiling, name) for name in ("tflops", "gain_percent", "limiter")}
            yield {"rank": place} | flat_case(tiling.case) | {"predicted_us": tiling.time_us} | figures

    def __str__(self) -> str:
        best = self.tilings[0]
        ranked = [(str(rank), tiling) for rank, tiling in enumerate(self.tilings, 1)]
        if self.buildable and best.objection:
            ranked.append(("buildable", self.buildable))
        rows = [
            [
                rank,
                *(cell_text(tiling.case.get(name, "-")) for name in self.searched),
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
                *(f"RACES in {len(self.races):,}, which are left out. {race}" for race in self.races[:1]),
                "",
                table(rows, ["", *self.searched, "time us", "TFLOP/s", "gain", "bound by"]),
                "",
                f"The best takes {number_text(best.time_us)} us. {best.bound}",
                f"Trust: {self.trust}",
                "",
                self._code(),
            ]
        )

    def _code(self) -> str:
        best, built = self.tilings[0], self.buildable
        if not best.objection:
            return best.source
        if not built:
            return f"{best.objection} No tiling that was tried can be built, so there is no code."
        return (
            f"{best.objection}\nThe best that it can build takes {number_text(built.time_us)} us, against "
            f"{number_text(best.time_us)} us:\n\n{built.source}"
        )


def tune(
    scenario: str | Path | None = None,
    *,
    top: int = 5,
    exhaustive: bool = False,
    jobs: int | None = None,
    **values: Any,
) -> Tuning:
    """The `top` best tilings of a case. A value that is given is held fixed, and a list of them is searched.

    `exhaustive` estimates every legal candidate, and not only those that the lower bound leaves a chance.
    """
    return tune_layers(python_layers(scenario, values), top, exhaustive, jobs)


@collecting_rarely()
def tune_layers(
    layers: list[Layer], top: int = 5, exhaustive: bool = False, jobs: int | None = None
) -> Tuning:
    asked, lists = take_lists(layers)
    space = Space(layers := _with_searched_kernel(asked))
    space.request.check_support()
    ranking = Ranking(space, top, exhaustive, jobs)
    with progress("tune", 1) as advance:
        search(ranking, lists, advance)
        best = [ranking.candidates[at] for at in ranking.best()]
    default = _default(space if layers is asked else Space(asked))
    results = list(map(space.result, best))
    tilings = [_tiling(result, default) for result in results]
    names = dict.fromkeys(["kernel"] * (layers is not asked) + ranking.searched)
    buildable: Tiling | None = tilings[0]
    if tilings[0].objection:
        with progress("tune for the library", 1) as advance:
            built = _best_buildable(Ranking(Space(layers, True), 1, exhaustive, jobs), best, lists, advance)
        buildable = _tiling(built, default) if built else None
        names |= dict.fromkeys(differing([tilings[0].case, (buildable or tilings[0]).case]))
        if buildable and buildable.time_us <= tilings[0].time_us:
            tilings = [buildable, *tilings][:top]
    return Tuning(
        tilings,
        _tiling(default, default) if default else None,
        len(ranking.candidates),
        len(ranking.candidates) - len(ranking.problems),
        ranking.simulated,
        results[0].trust.time,
        [name for name in names if name in tilings[0].case],
        buildable,
        [str(problem) for problem in ranking.problems.values() if isinstance(problem, RaceError)],
    )


def _with_searched_kernel(layers: list[Layer]) -> list[Layer]:
    """Where a library falls back to an older kernel, the chip's own is searched, if it can run the case."""
    request = read_request(*layers)
    own = [Layer({"kernel": request.arch.default_kernel}, "the chip's default"), *layers]
    if request.family.name == request.arch.default_kernel or any(layer.get("kernel") for layer in layers):
        return layers
    try:
        resolve(*own)
    except SimgemmError:
        return layers
    return own


def _default(space: Space) -> Result | None:
    return None if isinstance(space.screen({}), SimgemmError) else space.result({})


def _best_buildable(
    ranking: Ranking, listed: list[dict[str, Any]], lists: Lists, advance: Callable[[float], None]
) -> Result | None:
    ranking.add(listed)
    search(ranking, lists, advance, of_library=True)
    try:
        return ranking.space.result(ranking.candidates[ranking.best()[0]])
    except NoTilingError:
        return None


def best_case(layers: list[Layer]) -> Case:
    """The fastest tiling, found in this process and without a progress bar."""
    ranking = Ranking(Space(_with_searched_kernel(layers)), 1, jobs=1)
    search(ranking, {})
    return ranking.space.case(ranking.candidates[ranking.best()[0]])


def _tiling(result: Result, default: Result | None) -> Tiling:
    breakdown, kernel = break_down(result.trace), result.resolved.kernel
    objection = next(kernel.objections(), None)
    return Tiling(
        result.case,
        result.time_us,
        result.tflops,
        gain_percent(default.time_us, result.time_us) if default else None,
        breakdown.limiter,
        breakdown.bound,
        "" if objection else kernel.source(),
        objection and f"{kernel.library()} cannot build this tiling: {objection}.",
    )
