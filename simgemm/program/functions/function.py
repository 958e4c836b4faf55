"""A function that a vector op can apply: its cost and its arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from simgemm.numerics.formats import Array
from simgemm.program.index import Columns


class Site(NamedTuple):
    """Where a function is being applied."""

    problem: Any
    corner: dict[str, int]
    """Of the op's box, along each of the operator's axes."""
    columns: Columns
    """The tile's row of the work table."""
    arithmetic: str
    """The pipe's."""


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    apply: Callable[..., Array]
    """From a `Site` and an array for each slot read, to the array written. It must not change those."""
    reads: int = 1
    passes: float = 1
    """Operations for each element of the largest slot that it touches."""
    optional_reads: int = 0
