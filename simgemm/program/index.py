"""Numbers that a script leaves open: loop counters, and columns of the work table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from simgemm.support.errors import SimgemmError

Columns = Mapping[str, Any]
"""The columns of one tile, or of many as arrays."""


# Never changed, but not frozen either: kernels make thousands, and freezing triples the cost of each.
@dataclass(slots=True, eq=False)
class Index:
    """A constant plus multiples of loop counters and columns, such as `step * 64 + 128`."""

    constant: int
    terms: tuple[tuple[int | str, int], ...]
    """(a loop's nesting depth or a column's name, its factor)"""

    def __add__(self, other: "int | Index") -> "Index":
        if isinstance(other, Index):
            return Index(self.constant + other.constant, self.terms + other.terms)
        return Index(self.constant + other, self.terms)

    def __mul__(self, factor: int) -> "Index":
        if isinstance(factor, Index):
            self._has_no_value()
        return Index(self.constant * factor, tuple([(name, step * factor) for name, step in self.terms]))

    def __sub__(self, other: "int | Index") -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __eq__(self, other: object) -> bool:
        # `step == 0` would otherwise be false in every iteration, without a word.
        if isinstance(other, int):
            self._has_no_value()
        return isinstance(other, Index) and (self.constant, self.terms) == (other.constant, other.terms)

    def __hash__(self) -> int:
        return hash((self.constant, self.terms))

    @property
    def depths(self) -> set[int]:
        """The loops that it moves with."""
        return {name for name, step in self.terms if isinstance(name, int) and step}

    @property
    def columns(self) -> set[str]:
        return {name for name, _ in self.terms if isinstance(name, str)}

    def _has_no_value(self, *_: object) -> NoReturn:
        if self.columns:
            raise SimgemmError(
                f"The column {min(self.columns)!r} stands for all tiles at once, so it can only be added to "
                "and multiplied by whole numbers, not tested or divided. Work the number out in a column of "
                "its own. tile.loop on a column of zeros and ones does what an `if` would."
            )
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


def evaluate(position: Position, counters: Sequence[Any], columns: Columns) -> Any:
    """The value at these loop counters, outermost first, and columns. Either may be arrays."""
    if not isinstance(position, Index):
        return position
    value = position.constant
    for name, step in position.terms:
        value = value + step * (columns[name] if isinstance(name, str) else counters[name])
    return value


def trips(count: Position, columns: Columns) -> Any:
    """How often a loop of this count runs."""
    return np.maximum(evaluate(count, (), columns), 0) if isinstance(count, Index) else count


def repeats(counts: Sequence[Position], columns: Columns) -> Any:
    """How often the body of these nested loops runs."""
    total = 1
    for count in counts:
        total = total * trips(count, columns)
    return total


def extremes(position: Position, counts: Sequence[int]) -> tuple[int, int]:
    """The least and the greatest value in loops of these counts, outermost first."""
    first = evaluate(position, [0] * len(counts), {})
    reach = [0] * len(counts)
    for name, step in position.terms if isinstance(position, Index) else ():
        if isinstance(name, int):
            reach[name] += step * (counts[name] - 1)
    return first + sum(min(each, 0) for each in reach), first + sum(max(each, 0) for each in reach)
