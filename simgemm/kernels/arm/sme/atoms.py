"""KUPL's atoms: the blocks of D that Arm SME holds in its ZA tiles, and the packings that feed them."""

import re
from dataclasses import dataclass, replace
from typing import Any

from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import Layout
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div, round_up

VECTOR_BYTES = 64


@dataclass(frozen=True)
class Atom:
    name: str
    m: int
    n: int
    k: int
    dtype: str
    acc_dtype: str
    in_kupl: bool = True
    loads_c: bool = True

    @property
    def side(self) -> int:
        """Rows and columns of one ZA tile."""
        return VECTOR_BYTES * 8 // FORMATS[self.acc_dtype].bits

    @property
    def grid(self) -> tuple[int, int]:
        """ZA tiles along m and n."""
        return self.m // self.side, self.n // self.side

    @property
    def za_tiles(self) -> int:
        return self.m * self.n // self.side**2

    @property
    def ways(self) -> int:
        """Products that one outer-product instruction adds to each element."""
        return FORMATS[self.acc_dtype].bits // FORMATS[self.dtype].bits

    @property
    def step_k(self) -> int:
        """Steps of k in one instruction. If that is less than `ways`, zeros fill the rest."""
        return min(self.ways, self.k)

    @property
    def store_name(self) -> str:
        return f"STORE_{self.m}x{self.n}_{self.acc_dtype.upper()}"

    def on_tiles(self, za_tiles: int) -> "Atom":
        """The part that so many ZA tiles hold: the one that covers it in the fewest passes, then loads."""
        rows, columns = self.grid
        down, across = min(
            ((down, za_tiles // down) for down in range(za_tiles, 0, -1) if za_tiles % down == 0),
            key=lambda grid: (ceil_div(rows, grid[0]) * ceil_div(columns, grid[1]), sum(grid)),
        )
        return replace(self, m=down * self.side, n=across * self.side)

    def call_layouts(self, k: int) -> tuple[Layout, Layout, Layout]:
        """A, B and C as one call that is `k` deep needs them."""
        m, n, step = self.m, self.n, self.step_k
        c = Layout((m, n), (n, 1))
        if step == 1:
            return Layout((m, k), (1, m)), Layout((k, n), (n, 1)), c
        depth = (step, k // step)
        return Layout((m, depth), (step, (1, step * m))), Layout((depth, n), ((1, step * n), step)), c

    def packed_a(self, m: int, k: int) -> Layout:
        """Panels of the atom's rows, each in the order that its steps read it: "ZZ" if `step_k` > 1."""
        return _panels(self.m, m, self.step_k, k)

    def packed_b(self, k: int, n: int) -> Layout:
        """The same for B's columns: "NN"."""
        transposed = _panels(self.n, n, self.step_k, k)
        return Layout(transposed.shape[::-1], transposed.stride[::-1])


def _panels(width: int, extent: int, step: int, k: int) -> Layout:
    return Layout(
        ((width, ceil_div(extent, width)), (step, ceil_div(k, step))),
        ((step, width * round_up(k, step)), (1, step * width)),
    )


def _atom(m: int, n: int, k: int, dtype: str, acc_dtype: str, **traits: bool) -> Atom:
    return Atom(f"MMA_{m}x{n}x{k}_{(dtype * 2 + acc_dtype).upper()}", m, n, k, dtype, acc_dtype, **traits)


# The first of each type is its default.
ATOMS = {
    atom.name: atom
    for atom in (
        _atom(32, 16, 1, "f64", "f64"),
        _atom(32, 16, 512, "f64", "f64"),
        _atom(16, 32, 1, "f64", "f64", in_kupl=False),
        _atom(32, 32, 1, "f32", "f32", in_kupl=False),
        _atom(32, 32, 2, "f16", "f32", in_kupl=False),
        _atom(16, 64, 2, "bf16", "f32"),
        _atom(16, 64, 1, "bf16", "f32"),
        _atom(32, 32, 2, "bf16", "f32", loads_c=False),
        _atom(32, 32, 4, "int8", "int32"),
        _atom(16, 64, 4, "int8", "int32"),
    )
}
STORE_ATOMS = {atom.store_name: atom for atom in reversed(ATOMS.values())}
"""For each store atom, an MMA atom that fills the tiles which it writes."""


def atom_named(name: object, where: str = "") -> Atom:
    """The MMA atom, also by its later name `KP36_...` or without a prefix."""
    return _find("MMA atom", ATOMS, name, where)


def store_atom_named(name: object, where: str = "") -> Atom:
    """An MMA atom that goes with the store atom, which may have its later name `KP36_..._STORE`."""
    return _find("store atom", STORE_ATOMS, name, where)


def _find(kind: str, atoms: dict[str, Atom], name: object, where: str) -> Atom:
    def bare(text: str) -> str:
        return re.sub(r"^(mma|store|kp36)_|_store$", "", text.strip().lower())

    for known, atom in atoms.items():
        if bare(known) == bare(str(name)):
            return atom
    raise unknown(kind, name, atoms, where)


def atom_repeats(shape: Any, where: str = "", axes: str = "mnk") -> tuple[int, ...]:
    """How often an atom is repeated along each axis, given as numbers or as text such as "1x1x4"."""
    parts = shape if isinstance(shape, list | tuple) else re.split(r"[x,]", str(shape).lower().strip(" ()[]"))
    sizes = [str(part).strip() for part in parts]
    if len(sizes) != len(axes) or not all(re.fullmatch(r"[1-9][0-9]{0,7}", size) for size in sizes):
        place = f" ({where})" if where else ""
        raise SimgemmError(
            f"{'store_' * (axes == 'mn')}atom_shape = {shape!r}{place} must be ({', '.join(axes)}), such as "
            f"{'x'.join('124'[: len(axes)])}, each from 1 to 99999999."
        )
    return tuple(map(int, sizes))
