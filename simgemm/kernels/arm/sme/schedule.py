"""The loops of an SME GEMM around its atom: blocks of k, then panels of A, then panels of B."""

from collections.abc import Iterator
from typing import NamedTuple

from simgemm.engine import time_alone
from simgemm.kernels.arm.sme.atoms import Atom
from simgemm.kernels.arm.sme.blocking import WRITES_IN_FLIGHT, Block
from simgemm.kernels.arm.sme.caches import last_cache, level_holding
from simgemm.kernels.arm.sme.calls import Call, body_of
from simgemm.kernels.arm.sme.instructions import Corner, Instructions, Place
from simgemm.kernels.shared.loops import walk
from simgemm.program import Phase, Semaphore, Tensor, Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div


class Operands(NamedTuple):
    a: Tensor
    b: Tensor
    start: Tensor | None
    """What the sums start from; None for zero."""
    between: Tensor
    """Where they are kept from one block of k to the next."""
    result: Tensor


class _Visit(NamedTuple):
    """One call of the atom."""

    corner: Corner
    depth: int
    column: Position
    number: Position
    """Its place among the tile's atoms."""
    is_first: bool
    is_last: bool
    touches_a: bool
    """Whether it is the first to read its panel of A."""
    touches_b: bool


class _Loops:
    def __init__(self, phase: Phase, atom: Atom, block: Block, operands: Operands) -> None:
        self.atom, self.block, self.operands = atom, block, operands
        self.problem, self.arch = phase.program.problem, phase.program.arch
        self.cache = last_cache(self.arch)

    def visits(self, tile: Tile) -> Iterator[_Visit]:
        atom, tile_k, columns = self.atom, self.block.tile_k, ceil_div(tile.n, self.atom.n)
        for layer, depth, is_first, is_last in walk(tile, tile.k, tile_k, first_apart=True, last_apart=True):
            for row, _, touches_b, _ in walk(tile, tile.m, atom.m, first_apart=True):
                for column, _, touches_a, _ in walk(tile, tile.n, atom.n, first_apart=True):
                    corner, number = (row * atom.m, column * atom.n, layer * tile_k), row * columns + column
                    yield _Visit(corner, depth, column, number, is_first, is_last, touches_a, touches_b)

    def cache_of_reused_a(self, depth: int) -> str:
        """Between two reads of A's panel, one panel of B passes through the cache."""
        level = level_holding(self.arch, (self.atom.m + self.atom.n) * depth * self.problem.element_bytes)
        return min(level, self.cache, key=list(self.arch.memory).index)


class ExpandedAtoms(_Loops):
    """Every load, move, outer product and store is an op."""

    def __init__(self, phase: Phase, atom: Atom, block: Block, operands: Operands) -> None:
        super().__init__(phase, atom, block, operands)
        self._instructions = Instructions(phase, atom)

    def issue(self, tile: Tile) -> None:
        operands, instructions = self.operands, self._instructions
        between = Place(operands.between, self.cache)
        for visit in self.visits(tile):
            start = between if not visit.is_first else Place(operands.start) if operands.start else None
            a = Place(operands.a, None if visit.touches_a else self.cache_of_reused_a(visit.depth))
            b = Place(operands.b, None if visit.touches_b else self.cache)
            if start:
                instructions.load_c(tile, visit.corner, start)
            instructions.multiply(tile, visit.corner, visit.depth, a, b, from_zero=not start)
            instructions.store(tile, visit.corner, Place(operands.result) if visit.is_last else between)


class WholeAtoms(_Loops):
    """A call is one op, timed by its instructions on cached panels.

    A processor fetches on demand, so a panel comes into the cache during the first call that reads it,
    and that call trails it step by step. Finished sums are written back behind the calls that follow.
    """

    def __init__(self, phase: Phase, atom: Atom, block: Block, operands: Operands) -> None:
        super().__init__(phase, atom, block, operands)
        longest = max(shape.k for shape in phase.census)
        depth, slots = min(block.tile_k, longest), block.sum_slots(atom, longest)
        self._a = phase.ring("A panel", operands.a.name, "cache", (atom.m, depth))
        self._b = phase.ring("B panels", operands.b.name, "cache", (depth, atom.n), block.b_slots(atom))
        self._sums = phase.ring("sums", "d", "cache", (atom.m, atom.n), slots, dtype=atom.acc_dtype)
        self._arriving = {
            ring: Semaphore(f"{ring.name} arriving", 0, "data", ceil_div(depth, atom.step_k))
            for ring in (self._a, self._b)
        }
        self._finished = Semaphore("sums finished", 0, "data")
        self._arch_json = self.arch.model_dump_json()

    def issue(self, tile: Tile) -> None:
        arch, atom, operands, agent = self.arch, self.atom, self.operands, tile.agent()
        sme, store = arch.matrix_pipe(atom.dtype), arch.pipe_for("store")
        for visit in self.visits(tile):
            m, n, k = (visit.corner[0], atom.m), (visit.corner[1], atom.n), (visit.corner[2], visit.depth)
            a, b, sums = self._a[0], self._b[visit.column], self._sums[visit.number]
            fetches = [a] * visit.touches_a + [b] * visit.touches_b
            start = operands.start if visit.is_first else None
            if fetches or start:
                agent.drain(sme)
            if visit.is_first:
                revisited = tile.k > self.block.tile_k
                agent.drain(store, 0 if revisited else WRITES_IN_FLIGHT - 1)
            ready = [self._arriving[slot.ring] for slot in fetches]
            if start:
                agent.load("fill", sums, m=m, n=n, source=start, signal=[self._sums.full])
            for slot, arriving in zip(fetches, ready, strict=True):
                agent.load("fill", slot, m=m, n=n, k=k, signal=[arriving])
            loads_c = bool(start) or not visit.is_first
            a_level = self.cache if visit.touches_a else self.cache_of_reused_a(visit.depth)
            call = Call(arch, self._arch_json, atom, visit.depth, (a_level, self.cache, self.cache), loads_c)
            agent.mma(
                sme,
                a,
                b,
                sums,
                m=m,
                n=n,
                k=k,
                start="keep" if loads_c else "zero",
                wait=[self._sums.full, *ready] if start else ready,
                signal=[self._finished] if visit.is_last else [],
                instruction=(atom.side, atom.side, atom.step_k),
                cycles=time_alone(body_of(call)),
            )
            if visit.is_last:
                agent.store(store, sums, m=m, n=n, target=operands.result, wait=[self._finished])
