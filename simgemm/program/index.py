"""Positions that move with a loop's counter, so that a loop need not be unrolled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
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
        return Index(self.constant * factor, tuple((depth, step * factor) for depth, step in self.strides))

    def __sub__(self, other: "int | Index") -> "Index":
        return self + other * -1

    __radd__ = __add__
    __rmul__ = __mul__


Position = int | Index


def evaluate(position: Position, counters: Sequence[Any]) -> Any:
    """The value at the given loop counters, outermost first. The counters may be arrays."""
    if isinstance(position, Index):
        return position.constant + sum(counters[depth] * step for depth, step in position.strides)
    return position
