"""KUPL's matrix programming interface in Python: the same calls give the values and the cycles."""

from collections.abc import Sequence
from contextvars import ContextVar, Token
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from simgemm.arch import Arch, load_arch
from simgemm.engine import run_program
from simgemm.kernels.arm.sme.atoms import Atom, atom_named, atom_repeats, store_atom_named
from simgemm.kernels.arm.sme.caches import level_holding
from simgemm.kernels.arm.sme.calls import Call, body_of
from simgemm.numerics.formats import FORMATS, Array
from simgemm.numerics.layout import Layout, Mode
from simgemm.operators.values import MAX_DIMENSION
from simgemm.run.matmul import matmul
from simgemm.support.errors import SimgemmError

__all__ = [
    "Core",
    "copy",
    "make_layout",
    "make_shape",
    "make_stride",
    "make_tensor",
    "make_tiled_mma",
    "make_tiled_store",
    "mma",
    "tensor_tiled_mma",
    "tensor_tiled_store",
]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A layout over storage. Indexing reads and writes it as the matrix that it stands for."""

    storage: Array
    layout: Layout

    def __getitem__(self, key: Any) -> Any:
        return self.storage[self._offsets[key]]

    def __setitem__(self, key: Any, values: Any) -> None:
        self.storage[self._offsets[key]] = values

    @cached_property
    def _offsets(self) -> Array:
        return self.layout.offsets()


@dataclass(frozen=True)
class TiledMma:
    atom: Atom
    k: int
    repeats: tuple[int, ...] = (1, 1)


@dataclass(frozen=True)
class TiledStore:
    atom: Atom
    repeats: tuple[int, ...] = (1, 1)


class Core:
    """A core with its ZA, at first zero. The calls inside `with Core(arch) as core:` run on it."""

    def __init__(self, arch: str | Path | Arch = "kunpeng-920f") -> None:
        self._arch = load_arch(arch, "given to kupl.Core")
        if "kupl-mma" not in self._arch.kernels:
            raise SimgemmError(f"{self._arch.name} has no SME unit. Accepted: kunpeng-920f, apple-m4.")
        self.cycles = 0.0
        """Of all its calls so far."""
        self._za: Array | None = None
        self._filled_by: Atom | None = None
        self._entered: list[Token[Core | None]] = []

    @property
    def time_us(self) -> float:
        return self.cycles / self._arch.clock_mhz

    def __enter__(self) -> Self:
        self._entered.append(_current.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._entered.pop())

    def _multiply(self, atom: Atom, a: Array, b: Array, c: Array) -> float:
        """ZA holds one atom, so of several, all but the last are stored on the way."""
        goes_on = self._filled_by is not None and self._filled_by.store_name == atom.store_name
        goes_on = goes_on and self._za is not None and self._za.shape == c.shape
        level = level_holding(self._arch, a.nbytes + b.nbytes + c.nbytes)
        self._za = matmul(
            a,
            b,
            arch=self._arch,
            acc=c if atom.loads_c else self._za if goes_on else None,
            dtype=atom.dtype,
            out_dtype=atom.acc_dtype,
            instruction_k=atom.step_k,
        )
        self._filled_by = atom
        atoms = c.size // (atom.m * atom.n)
        return self._spend(atom, a.shape[1], level, atoms) + self._spend(atom, 0, level, atoms - 1)

    def _store(self, atom: Atom, d: Tensor) -> float:
        if self._filled_by is None or self._za is None:
            raise SimgemmError("There is nothing in ZA to store. Call tensor_tiled_mma first.")
        if self._filled_by.store_name != atom.store_name:
            raise SimgemmError(
                f"{atom.store_name} cannot store what {self._filled_by.name} left in ZA. "
                f"Accepted: {self._filled_by.store_name}."
            )
        if (held := self._za.shape) != d.layout.extents:
            raise SimgemmError(
                f"The store covers {d.layout.extents}, but the last MMA gave {held}. Give its atom_shape "
                "the MMA's m and n."
            )
        d[...] = self._za
        return self._spend(atom, 0, level_holding(self._arch, d[...].nbytes))

    def _spend(self, atom: Atom, depth: int, level: str, times: int = 1) -> float:
        if not times:
            return 0
        arch, is_store = self._arch, not depth
        loads_c = atom.loads_c and not is_store
        call = Call(arch, arch.model_dump_json(), atom, depth, (level, level, level), loads_c, is_store)
        # All goes on in the streaming mode that the first multiply started.
        cycles = (
            times * (run_program(body_of(call)).cycles - arch.start_cycles)
            + (not is_store) * arch.start_cycles
        )
        self.cycles += cycles
        return cycles


_current: ContextVar[Core | None] = ContextVar("kupl_core", default=None)


def make_shape(*sizes: Mode) -> tuple[Mode, ...]:
    """A shape. A nested shape splits its axis, fastest part first."""
    return sizes


def make_stride(*steps: Mode) -> tuple[Mode, ...]:
    """Strides in elements, nested as the shape is."""
    return steps


def make_layout(shape: tuple[Mode, ...], stride: tuple[Mode, ...]) -> Layout:
    return Layout(shape, stride)


def make_tensor(data: Array, layout: Layout) -> Tensor:
    """A view of the memory of `data`, a contiguous numpy array of any shape. Nothing is copied."""
    _require(layout, Layout, "The layout", "make_layout")
    if not isinstance(data, np.ndarray) or not (data.flags.c_contiguous or data.flags.f_contiguous):
        raise SimgemmError("A tensor's data must be a contiguous numpy array, so that a store can write it.")
    if data.size < layout.span:
        raise SimgemmError(f"The layout {layout} needs {layout.span} elements, but the data has {data.size}.")
    return Tensor(np.asarray(data).ravel(order="K"), layout)


def make_tiled_mma(atom: str, atom_shape: tuple[Mode, ...] = (1, 1, 1)) -> TiledMma:
    """An MMA atom, such as "MMA_32x16x512_F64F64F64", repeated (m, n, k) times."""
    found = atom_named(atom, "given to make_tiled_mma")
    *repeats, k = atom_repeats(atom_shape, "given to make_tiled_mma")
    for axis, size in zip("mnk", (found.m * repeats[0], found.n * repeats[1], found.k * k), strict=True):
        if size > MAX_DIMENSION:
            raise SimgemmError(
                f"atom_shape = {atom_shape} makes {axis} = {size}; the limit is {MAX_DIMENSION}."
            )
    return TiledMma(found, found.k * k, tuple(repeats))


def make_tiled_store(atom: str, atom_shape: tuple[Mode, ...] = (1, 1)) -> TiledStore:
    """A store atom, such as "STORE_32x16_F64", repeated (m, n) times."""
    where = "given to make_tiled_store"
    return TiledStore(store_atom_named(atom, where), atom_repeats(atom_shape, where, "mn"))


def tensor_tiled_mma(tiled_mma: TiledMma, d: Tensor, a: Tensor, b: Tensor, c: Tensor) -> float:
    """Load C into ZA and add A B there; returns the cycles. D is not written until `tensor_tiled_store`."""
    _require(tiled_mma, TiledMma, "The first argument", "make_tiled_mma")
    atom, k = tiled_mma.atom, tiled_mma.k
    whole = _repeated(atom, tiled_mma.repeats)
    layout_a, layout_b, layout_c = whole.call_layouts(k)
    _check("D", d, [layout_c], atom.acc_dtype, atom.name)
    _check("A", a, [layout_a, atom.packed_a(whole.m, k)], atom.dtype, atom.name)
    _check("B", b, [layout_b, atom.packed_b(k, whole.n)], atom.dtype, atom.name)
    _check("C", c, [layout_c], atom.acc_dtype, atom.name)
    return _core()._multiply(atom, a[...], b[...], c[...])


def tensor_tiled_store(tiled_store: TiledStore, d: Tensor) -> float:
    """Write ZA to D; returns the cycles."""
    _require(tiled_store, TiledStore, "The first argument", "make_tiled_store")
    atom = tiled_store.atom
    _check(
        "D", d, _repeated(atom, tiled_store.repeats).call_layouts(atom.k)[2:], atom.acc_dtype, atom.store_name
    )
    if not d.storage.flags.writeable:
        raise SimgemmError("D's data is read-only. Accepted: a numpy array that can be written.")
    return _core()._store(atom, d)


# Their names in later versions of KUPL.
mma = tensor_tiled_mma
copy = tensor_tiled_store


def _core() -> Core:
    if (core := _current.get()) is None:
        _current.set(core := Core())
    return core


def _repeated(atom: Atom, repeats: tuple[int, ...]) -> Atom:
    return replace(atom, m=atom.m * repeats[0], n=atom.n * repeats[1])


def _require(value: object, kind: type, what: str, maker: str) -> None:
    if not isinstance(value, kind):
        raise SimgemmError(f"{what} must come from {maker}, but it is a {type(value).__name__}.")


def _check(name: str, tensor: Tensor, layouts: Sequence[Layout], dtype: str, atom_name: str) -> None:
    _require(tensor, Tensor, name, "make_tensor")
    accepted = [FORMATS[dtype].storage, *([np.dtype(np.uint16)] if dtype == "bf16" else [])]
    if tensor.storage.dtype not in accepted:
        raise SimgemmError(
            f"{name} holds {tensor.storage.dtype}, but {atom_name} needs {' or '.join(map(str, accepted))}."
        )
    if tensor.layout.extents != layouts[0].extents or not any(
        np.array_equal(tensor._offsets, each.offsets()) for each in layouts
    ):
        raise SimgemmError(f"{name} has the layout {tensor.layout}, but {atom_name} needs {layouts[0]}.")
