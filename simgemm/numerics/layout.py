"""Where an element of a matrix lies in memory, as nested shapes and strides."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeAlias

import numpy as np

from simgemm.numerics.arrays import as_array, is_raw
from simgemm.numerics.formats import Array, format_named
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div, round_up

Mode: TypeAlias = "int | tuple[Mode, ...]"

FRACTAL_ROWS = 16
FRACTAL_ROW_BYTES = 32

LAYOUT_NAMES = ("row", "column", "fractal-nz", "fractal-zn", "fractal-zz", "fractal-nn")
# Matched by case: CATLASS's zN is Ascend's NZ.
_FRACTAL_SPELLINGS = {
    "NZ": "fractal-nz",
    "zN": "fractal-nz",
    "ZN": "fractal-zn",
    "nZ": "fractal-zn",
    "ZZ": "fractal-zz",
    "zZ": "fractal-zz",
    "NN": "fractal-nn",
    "nN": "fractal-nn",
}
_SPELLINGS = (
    {name: name for name in LAYOUT_NAMES}
    | dict.fromkeys(("nd", "rowmajor", "row-major", "t"), "row")
    | dict.fromkeys(("dn", "col", "columnmajor", "column-major", "n"), "column")
)


@dataclass(frozen=True)
class Layout:
    """A map from coordinates to offsets. A nested mode splits its coordinate, fastest part first.

    `Layout((3, 4), (1, 3))` is column-major, and `Layout((3, 4), (4, 1))` is row-major.
    """

    shape: tuple[Mode, ...]
    stride: tuple[Mode, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple) or not _congruent(self.shape, self.stride):
            raise SimgemmError(
                f"The shape {self.shape} and the stride {self.stride} must be tuples that nest alike, "
                "of whole sizes above 0 and whole strides of at least 0."
            )

    def __str__(self) -> str:
        return f"{self.shape}:{self.stride}".replace(" ", "")

    def __call__(self, *coordinates: int) -> int:
        """The offset of one element."""
        extents = self.extents
        if len(coordinates) != len(extents) or not all(
            0 <= coordinate < extent for coordinate, extent in zip(coordinates, extents, strict=True)
        ):
            raise SimgemmError(f"{coordinates} is outside the layout {self}.")
        return sum(int(self._along(axis, coordinate)) for axis, coordinate in enumerate(coordinates))

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(prod(_leaves(mode)) for mode in self.shape)

    @cached_property
    def span(self) -> int:
        """The elements of storage that it needs."""
        return 1 + sum((size - 1) * step for parts in self._parts for size, step in parts)

    def offsets(self, *ranges: range) -> Array:
        """The offsets of a block of elements; of all of them if no ranges are given."""
        ranges = ranges or tuple(range(extent) for extent in self.extents)
        along = [self._along(axis, np.arange(part.start, part.stop)) for axis, part in enumerate(ranges)]
        return np.asarray(sum(np.ix_(*along)))

    def runs(self, *extents: int) -> tuple[int, int, int]:
        """A block's contiguous runs: how many, the elements in each, and the pitch between them."""
        if known := self._known_runs.get(extents):
            return known
        covered = []
        for parts, extent in zip(self._parts, extents, strict=True):
            for size, step in parts:
                covered.append((step, min(size, extent)))
                extent = ceil_div(extent, size)
        count, length, pitch = 1, 1, 0
        for step, size in sorted(covered):
            if step == length and not pitch:
                length *= size
            elif size > 1:
                count *= size
                pitch = pitch or step
        return self._known_runs.setdefault(extents, (count, length, pitch))

    @cached_property
    def _known_runs(self) -> dict[tuple[int, ...], tuple[int, int, int]]:
        """Pricing asks for the same few blocks again and again."""
        return {}

    @cached_property
    def _parts(self) -> list[list[tuple[int, int]]]:
        """For each axis, the size and the stride of its parts."""
        return list(map(_pairs, self.shape, self.stride))

    def _along(self, axis: int, coordinate: Any) -> Any:
        offset = 0
        for size, step in self._parts[axis]:
            coordinate, part = divmod(coordinate, size)
            offset = offset + part * step
        return offset


def layout_name(name: object, where: str = "") -> str:
    """The name of a layout, from any vendor's spelling."""
    text = str(name).strip()
    found = _FRACTAL_SPELLINGS.get(text) or _SPELLINGS.get(text.lower().replace("_", "-"))
    if found is None:
        raise unknown("layout", text, [*LAYOUT_NAMES, "ND", "DN", *_FRACTAL_SPELLINGS], where)
    return found


def matrix_layout(name: str, rows: int, columns: int, element_bits: int) -> Layout:
    """A named layout of a matrix. The fractal ones are padded to whole fractals of 16 rows of 32 bytes."""
    if name == "row":
        return Layout((rows, columns), (columns, 1))
    if name == "column":
        return Layout((rows, columns), (1, rows))
    if name in ("fractal-zn", "fractal-nn"):
        twin = "fractal-nz" if name == "fractal-zn" else "fractal-zz"
        transposed = matrix_layout(twin, columns, rows, element_bits)
        return Layout(transposed.shape[::-1], transposed.stride[::-1])
    width = FRACTAL_ROW_BYTES * 8 // element_bits
    down, across = ceil_div(rows, FRACTAL_ROWS), ceil_div(columns, width)
    shape = ((FRACTAL_ROWS, down), (width, across))
    fractal = FRACTAL_ROWS * width
    if name == "fractal-nz":
        return Layout(shape, ((width, fractal), (1, round_up(rows, FRACTAL_ROWS) * width)))
    return Layout(shape, ((width, fractal * across), (1, fractal)))


def pack(matrix: Any, layout: str, dtype: str | None = None) -> Array:
    """A matrix as the flat array that a layout stores, padded with zeros.

    A fractal's width follows from the array's type, or from `dtype` if the array only carries its values.
    """
    array = as_array(matrix, "matrix")
    if array.ndim != 2 or not array.size:
        raise SimgemmError(f"pack takes a matrix, not an array of shape {array.shape}.")
    rows, columns = array.shape
    placed = matrix_layout(layout_name(layout), rows, columns, _element_bits(array, dtype))
    flat = np.zeros(placed.span, array.dtype)
    flat[placed.offsets(range(rows), range(columns))] = array
    return flat


def unpack(flat: Any, layout: str, shape: tuple[int, int], dtype: str | None = None) -> Array:
    """The matrix of this shape that `pack` turned into `flat`."""
    array = as_array(flat, "flat")
    if not (isinstance(shape, tuple | list) and _congruent(tuple(shape), (0, 0))):
        raise SimgemmError(f"shape = {shape!r} must be the rows and the columns, both above 0.")
    placed = matrix_layout(layout_name(layout), *shape, _element_bits(array, dtype))
    if array.size != placed.span:
        raise SimgemmError(f"A {shape} matrix as {layout} has {placed.span} elements, not {array.size}.")
    return array.reshape(-1)[placed.offsets(range(shape[0]), range(shape[1]))]


def _element_bits(array: Array, dtype: str | None) -> int:
    if dtype is None and (array.dtype.kind == "i" or is_raw(array)):
        return array.itemsize * 8
    return format_named(dtype or array.dtype.name).bits


def _leaves(mode: Mode) -> list[int]:
    return [leaf for part in mode for leaf in _leaves(part)] if isinstance(mode, tuple) else [mode]


def _pairs(shape: Mode, stride: Mode) -> list[tuple[int, int]]:
    return list(zip(_leaves(shape), _leaves(stride), strict=True))


def _congruent(shape: object, stride: object) -> bool:
    if isinstance(shape, tuple) and isinstance(stride, tuple):
        return len(shape) == len(stride) and all(map(_congruent, shape, stride))
    whole = (int, np.integer)
    return isinstance(shape, whole) and isinstance(stride, whole) and bool(shape > 0 and stride >= 0)
