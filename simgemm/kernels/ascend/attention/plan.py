"""Where CATLASS's attention kernels differ, and the steps and turns that all four stages follow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from simgemm.program import Agent, Semaphore, Tile
from simgemm.program.index import Position

PAGE_KEYS = 128


@dataclass(frozen=True)
class Plan:
    step_keys: int
    lag: int
    """Steps by which P V follows Q K, and the update follows the softmax."""
    cost: Callable[[str], float]
    carries_lag: bool = False
    """Whether the next task starts while this one's last steps are under way."""
    on_chip: bool = False
    """Whether the stages hand over through UB and L1, and not through global memory."""
    diagonal_apart: bool = False
    """Whether the keys of a task's own tokens make a step of their own, which loads a mask."""
    reuses_keys: bool = False
    """Whether P V finds its values among the keys in L1."""
    update_rows: int | None = None
    """If a vector core has more rows, it keeps their output in global memory."""
    is_split: bool = False


class Step(NamedTuple):
    number: Position
    first_key: Position
    pages: int
    pages_before: Position
    kind: Literal["clear", "masked", "diagonal"]


def each_step(tile: Tile, plan: Plan, *, masks_apart: bool = False) -> Iterator[Step]:
    """A task's steps, each inside its loop. The tile's variant is the pages of a last, shorter one."""
    pages, clear, masked = (
        plan.step_keys // PAGE_KEYS,
        tile.column("clear_steps"),
        tile.column("masked_steps"),
    )
    whole = clear + masked

    def at(number: Position, kind: Literal["clear", "masked"]) -> Step:
        return Step(number, number * plan.step_keys, pages, number * pages, kind)

    with tile.loop(clear if masks_apart else whole) as counter:
        yield at(counter, "clear")
    if masks_apart:
        with tile.loop(masked) as counter:
            yield at(clear + counter, "masked")
    if tile.variant:
        yield at(whole, "masked")._replace(pages=tile.variant)
    if plan.diagonal_apart:
        number, before = whole + int(tile.variant > 0), whole * pages + tile.variant
        yield Step(number, tile.column("body_keys"), 1, before, "diagonal")


class Turns:
    """One scalar unit issues two stages: step j of the first, then step j - lag of the second.

    Each stage is an agent, so that the lag can pass from task to task, and they hand the unit to each other.
    """

    def __init__(self, unit: str, plan: Plan) -> None:
        self._plan = plan
        self._first = Semaphore(f"{unit}'s first stage", plan.lag + 1)
        self._second = Semaphore(f"{unit}'s second stage")

    @contextmanager
    def task(self, tile: Tile, first: Agent, second: Agent) -> Iterator[None]:
        lag, drains = self._plan.lag, not self._plan.carries_lag
        first.spend(self._plan.cost("task_cycles"))
        if drains or tile.first:
            second.wait(*[self._second] * lag)
        yield
        if drains or tile.next is None:
            first.signal(*[self._second] * lag)
        if drains:
            first.wait(*[self._first] * (lag + 1))
            first.signal(*[self._first] * (lag + 1))

    @contextmanager
    def turn(self, agent: Agent, *, is_first: bool) -> Iterator[None]:
        own, other = (self._first, self._second) if is_first else (self._second, self._first)
        agent.wait(own)
        agent.spend(self._plan.cost("stage_cycles"))
        yield
        agent.signal(other)
