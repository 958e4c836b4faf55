"""Global memory: tensors, and the regions of them that ops copy."""

from dataclasses import dataclass
from typing import NamedTuple

from simgemm.numerics.formats import Array, Format
from simgemm.numerics.layout import Layout
from simgemm.operators.operator import AXES
from simgemm.program.index import Position

Box = tuple[int, ...]
"""A length along each of the axes."""

_PLACES = {axis: place for place, axis in enumerate(AXES)}


def extent_of(axes: str, groups: tuple[int, int], size: Box) -> tuple[int, int]:
    """The rows and columns that a box covers of a matrix along these axes."""
    down, across = axes[0], axes[1]
    return (
        1 if down == "1" else -(-size[_PLACES[down]] // groups[0]),
        1 if across == "1" else -(-size[_PLACES[across]] // groups[1]),
    )


@dataclass(frozen=True, eq=False)
class Tensor:
    """Matrices in global memory, each with its planes."""

    name: str
    axes: str
    """The operator's axes along its rows and columns: "mk" for A. A "1" is an axis of one element."""
    format: Format
    shape: tuple[int, int]
    layout: Layout
    groups: tuple[int, int] = (1, 1)
    """Steps of the operator that share one row and one column, as for scales."""
    planes: int = 1
    matrices: int = 1
    chosen_by: str = "batch"
    """The column of the work table that says which matrix a tile uses."""
    per_block: bool = False
    """Whether each block has a matrix of its own, in which positions count from its corner."""
    interleaved: int = 1
    """How many of the operator's matrices each of its own holds, with their rows in turn."""

    @property
    def logical_shape(self) -> tuple[int, int, int]:
        """The operator's view of it: matrices x rows x columns."""
        return self.matrices * self.interleaved, self.shape[0] // self.interleaved, self.shape[1]

    def extent(self, size: Box) -> tuple[int, int]:
        return extent_of(self.axes, self.groups, size)


@dataclass(frozen=True, eq=False)
class Gather:
    """An index table: rows lie in pages, and row r of matrix b is in page `pages[b, r // page_rows]`."""

    pages: Array
    """Pages are numbered through all the tensor's matrices."""
    page_rows: int = 1


class Region(NamedTuple):
    """The part of a tensor that an op copies. Its origin counts from the tile's corner."""

    tensor: Tensor
    origin: tuple[Position, ...]
    size: Box
    plane: Position | None = None
    """By default, the tile's."""
    gather: Gather | None = None
