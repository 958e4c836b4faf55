"""Positions that move with a loop's counter, so that a loop need not be unrolled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from simgemm.support.errors import SimgemmError


@dataclass(frozen=True, slots=True, eq=False)
class Index:
    """A constant plus multiples of loop counters, such as `step * 64 + 128`."""

    constant: int
    strides: tuple[tuple[int, int], ...]
    """(nesting depth of the loop, factor of its counter)"""

    def __add__(self, other: "int | Index") -> "Index":
        if isinstance(other, Index):
            return Index(self.constant + other.constant, self.strides + other.strides)
        return Index(self.constant + other, self.strides)

    def __mul__(self, factor: int) -> "Index":
        if isinstance(factor, Index):
            self._has_no_value()
        return Index(self.constant * factor, tuple((depth, step * factor) for depth, step in self.strides))

    def __sub__(self, other: "int | Index") -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __eq__(self, other: object) -> bool:
        # `step == 0` would otherwise be false in every iteration, without a word.
        if isinstance(other, int):
            self._has_no_value()
        return isinstance(other, Index) and (self.constant, self.strides) == (other.constant, other.strides)

    def __hash__(self) -> int:
        return hash((self.constant, self.strides))

    def _has_no_value(self, *_: object) -> NoReturn:
        raise SimgemmError(
            "The counter of tile.loop stands for all its iterations at once, so it can only be added to and "
            "multiplied by whole numbers, not tested, divided or counted to. ring[counter] wraps round by "
            "itself. Issue a first or last step that differs outside the loop, or use Python's own `for`."
        )

    __radd__ = __add__
    __rmul__ = __mul__
    __bool__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = _has_no_value
    __mod__ = __floordiv__ = __truediv__ = __and__ = _has_no_value


Position = int | Index


def extremes(position: Position, counts: Sequence[int]) -> tuple[int, int]:
    """The least and the greatest value in loops of these counts, outermost first."""
    if not isinstance(position, Index):
        return position, position
    reach = [0] * len(counts)
    for depth, step in position.strides:
        reach[depth] += step * (counts[depth] - 1)
    down, up = sum(min(each, 0) for each in reach), sum(max(each, 0) for each in reach)
    return position.constant + down, position.constant + up


def evaluate(position: Position, counters: Sequence[Any]) -> Any:
    """The value at the given loop counters, outermost first. The counters may be arrays."""
    if isinstance(position, Index):
        return position.constant + sum(counters[depth] * step for depth, step in position.strides)
    return position
