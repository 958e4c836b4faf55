"""Sums through the vector cores: each takes its rows in pieces, adds the parts, applies steps and stores."""

from collections.abc import Sequence
from typing import NamedTuple

from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.vector_cores import VectorCore, VectorCores
from simgemm.kernels.shared.loops import walk
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.program import Agent, Phase, Ring, Semaphore, Slot, Tensor, Tile
from simgemm.program.agent import Span
from simgemm.program.index import Position

_UB_SLOTS = 2
_PIECE_ELEMENTS = 32 * 256


class Step(NamedTuple):
    function: str
    passes: float
    operands: tuple[str, ...] = ()
    """The tensors that it reads beside the sums."""


def epilogue_steps(problem: Problem, vectors: VectorCores) -> list[Step]:
    """All that follows the sums."""
    steps = []
    if problem.scales_output:
        # A cast, the channels' scales, and the tokens' after a broadcast.
        steps.append(Step("dequantize", 4, ("scale_a", "scale_b")))
    elif problem.dequantizes:
        steps.append(Step("dequantize", 1))
    has_bias = problem.has_bias and not family.adds_bias_in_cube(problem)
    passes = vectors.activation_passes(problem.activation) + (problem.alpha != 1) + has_bias
    if family.adds_in_output_type(problem):
        passes += vectors.passes(narrow=1)
    elif problem.beta:
        passes += 1 + (problem.c_dtype != problem.epilogue_dtype)
    if passes:
        steps.append(Step("epilogue", passes, ("c",) * bool(problem.beta) + ("bias",) * has_bias))
    return steps


class Sums(NamedTuple):
    """Where a tile's sums are: in planes of a tensor, or in a ring of each core's UB."""

    tensor: Tensor | None = None
    first_plane: Position = 0
    planes: int = 1
    held: Sequence[Ring] = ()


class _Rings(NamedTuple):
    sums: Ring
    work: Ring
    scaled: Ring
    operands: dict[str, Ring]
    out: Ring


class VectorPass:
    def __init__(
        self,
        phase: Phase,
        vectors: VectorCores,
        columns: int,
        sums_dtype: str,
        steps: list[Step],
        target: Tensor,
    ) -> None:
        """Its rings take what room the phase has left in UB. `columns` are those of the widest tile."""
        self._phase, self._vectors, self._target, self._sums_dtype = phase, vectors, target, sums_dtype
        program = phase.program
        last_dtype = program.problem.epilogue_dtype if steps else sums_dtype
        casts = target.format.name not in (last_dtype, sums_dtype)
        *self._steps, last = steps or [Step("copy", 0)]
        self._steps.append(last._replace(passes=last.passes + casts))
        self._operands = [program.tensors[name] for step in steps for name in step.operands]
        whole = [
            FORMATS[sums_dtype],
            target.format,
            *(each.format for each in self._operands if each.axes == "mn"),
        ]
        row_bytes = columns * (_UB_SLOTS * sum(each.bytes for each in whole) + 2 * family.ACCUMULATOR_BYTES)
        vectors_bytes = _UB_SLOTS * family.ACCUMULATOR_BYTES * len(self._operands)
        room = program.arch.capacity_bytes("ub") - phase.buffer_bytes()["ub"] - vectors_bytes * columns
        self._rows = max(1, min(_PIECE_ELEMENTS // columns, int(room // (row_bytes + vectors_bytes))))
        self._rings = [self._reserve(core, (self._rows, columns)) for core in vectors.cores]

    def _reserve(self, core: VectorCore, shape: tuple[int, int]) -> _Rings:
        def ring(name: str, holds: str, slots: int, dtype: str | None = None) -> Ring:
            extent = self._phase.program.tensors[holds].extent((*shape, 1, 1))
            return self._phase.ring(f"{name} {core.number}", holds, core.ub, extent, slots, dtype=dtype)

        return _Rings(
            ring("sums", "d", _UB_SLOTS, self._sums_dtype),
            ring("total", "d", 1, self._sums_dtype),
            ring("scaled", "d", 1, self._phase.program.problem.epilogue_dtype),
            {each.name: ring(each.name, each.name, _UB_SLOTS) for each in self._operands},
            ring("out", self._target.name, _UB_SLOTS),
        )

    def issue(
        self, tile: Tile, sums: Sums, full: Sequence[Semaphore] = (), free: Sequence[Semaphore] = ()
    ) -> None:
        """Each core waits for its one of `full`, and sets its one of `free` when it is done with the sums."""
        for core, (top, rows) in zip(self._vectors.cores, self._vectors.shares(tile.m), strict=True):
            agent, frees = core.agent(tile), list(free[core.number : core.number + 1])
            agent.wait(*full[core.number : core.number + 1])
            if not rows:
                agent.drain(core.store)
                agent.signal(*frees)
                continue
            for piece, height, _, is_last in walk(tile, rows, self._rows, last_apart=bool(frees)):
                m = (piece * self._rows + top, height)
                self._piece(tile, core, sums, piece, m, frees if is_last else [])

    def clear(self, tile: Tile) -> None:
        """As if the sums were zero."""
        self.issue(tile, Sums(planes=0))

    def _piece(
        self, tile: Tile, core: VectorCore, sums: Sums, piece: Position, m: Span, frees: list[Semaphore]
    ) -> None:
        agent, rings = core.agent(tile), self._rings[core.number]
        wait: list[Semaphore] = []
        done: list[Semaphore] = []
        if sums.held:
            source, done, frees = sums.held[core.number][0].at(piece * self._rows, 0), frees, []
        elif sums.planes == 1:
            source, wait, done = rings.sums[piece], [rings.sums.full], [rings.sums.free]
            self._load(agent, core, sums, piece, 0, m)
        else:
            source = self._add_planes(tile, core, sums, piece, m)
        for ring in rings.operands.values():
            agent.load(core.load, ring[piece], m=m, wait=ring.free, signal=ring.full)
        for step in self._steps:
            operands, into = [rings.operands[name] for name in step.operands], rings.scaled[0]
            wait, done = (
                [*wait, *(ring.full for ring in operands)],
                [*done, *(ring.free for ring in operands)],
            )
            if step is self._steps[-1]:
                into, wait, done = rings.out[piece], [*wait, rings.out.free], [*done, rings.out.full]
            reads = [source, *(ring[piece] for ring in operands)]
            agent.vector(
                core.vector, step.function, reads, into, m=m, wait=wait, signal=done, passes=step.passes
            )
            source, wait, done = into, [], []
        agent.store(core.store, source, m=m, wait=rings.out.full, signal=[rings.out.free, *frees])

    def _load(
        self, agent: Agent, core: VectorCore, sums: Sums, use: Position, plane: Position, m: Span
    ) -> None:
        ring = self._rings[core.number].sums
        plane = sums.first_plane + plane
        agent.load(
            core.load, ring[use], m=m, source=sums.tensor, plane=plane, wait=ring.free, signal=ring.full
        )

    def _add_planes(self, tile: Tile, core: VectorCore, sums: Sums, piece: Position, m: Span) -> Slot:
        """In rising order."""
        agent, ring, total = core.agent(tile), self._rings[core.number].sums, self._rings[core.number].work[0]
        if not sums.planes:
            agent.vector(core.vector, "zero", [], total, m=m)
            return total
        for plane, _, is_first, _ in walk(tile, sums.planes, 1, first_apart=True):
            use = piece * sums.planes + plane
            self._load(agent, core, sums, use, plane, m)
            function, reads = ("copy", [ring[use]]) if is_first else ("add", [total, ring[use]])
            agent.vector(core.vector, function, reads, total, m=m, wait=ring.full, signal=ring.free)
        return total
