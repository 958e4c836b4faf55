"""How one stage's result reaches the next: through slots in global memory, or on chip.

A flag follows each result. Those in global memory, and P in L1, have none to free them: there is a slot for
each step that the lag allows, and the order of issue protects it.
"""

from typing import Any, NamedTuple

from simgemm.kernels.ascend.attention.plan import Plan
from simgemm.kernels.ascend.cube.family import padded
from simgemm.kernels.ascend.cube.vector_cores import VectorCore, VectorCores
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Declarations, Phase, Ring, Semaphore, Slot, Tile
from simgemm.program.agent import Span
from simgemm.program.index import Position

_SLOTS = 2
_MOST_DOUBLED_WEIGHTS = 1 << 17
"""Bytes of L1 for P beside a latent cache's long keys."""


class Held(NamedTuple):
    """A slot, what its first reader waits for, and what its last one signals."""

    slot: Slot
    full: list[Semaphore]
    free: list[Semaphore]

    @classmethod
    def of(cls, ring: Ring, use: Position) -> "Held":
        return cls(ring[use], [ring.full], [ring.free])


def _plane(tile: Tile, step: Position) -> Position:
    return tile.column("steps_before") + step


def cache_of_recent(program: Declarations[Attention]) -> str | None:
    """The nearest cache that can keep what every core touched in its last few steps."""
    arch, workspaces = program.arch, [each for each in program.tensors.values() if each.per_block]
    recent = arch.cores * sum(each.planes * each.layout.span * each.format.bytes for each in workspaces)
    return next((name for name, level in arch.memory.items() if level.capacity_bytes >= 2 * recent), None)


class Workspace:
    """A core's own slots in global memory. What it stores, it reads back at once."""

    def __init__(
        self,
        program: Declarations[Attention],
        name: str,
        axes: str,
        dtype: str,
        slots: int,
        shape: tuple[int, int],
    ) -> None:
        self._program, self._tensor = (
            program,
            program.tensor(name, axes, dtype, planes=slots, per_block=shape),
        )

    def store(self, agent: Agent, pipe: str, source: Held, plane: Position, **spans: Any) -> None:
        slot, wait, signal = source
        cache = cache_of_recent(self._program)
        agent.store(
            pipe, slot, target=self._tensor, plane=plane, wait=wait, signal=signal, served_by=cache, **spans
        )

    def load(self, agent: Agent, pipe: str, into: Held, plane: Position, **spans: Any) -> Held:
        slot, signal, wait = into
        cache = cache_of_recent(self._program)
        agent.load(
            pipe, slot, source=self._tensor, plane=plane, wait=wait, signal=signal, served_by=cache, **spans
        )
        return into


class ToVectorCores:
    """Float32 sums of `shape`, from L0C to each vector core's UB, which takes `chunk_rows` at a time."""

    def __init__(
        self,
        phase: Phase[Attention],
        plan: Plan,
        name: str,
        axes: str,
        shape: tuple[int, int],
        chunk_rows: int,
        slots: int = _SLOTS,
    ) -> None:
        self._vectors, self._on_chip, self._axis = VectorCores(phase.program.arch), plan.on_chip, axes[1]
        self.ready = self._vectors.flags(f"{name} ready")
        self._free = self._vectors.flags(f"{name} free", slots, "slot")
        if not plan.on_chip:
            self._slots = Workspace(phase.program, name, axes, "f32", plan.lag + 1, shape)
        self._rings = [
            phase.ring(f"UB {name} {core.number}", axes, core.ub, (chunk_rows, shape[1]), slots, dtype="f32")
            for core in self._vectors.cores
        ]

    def send(
        self, tile: Tile, cube: Agent, sums: Held, step: Position, columns: tuple[int, int], is_last: bool
    ) -> None:
        """Some of a step's columns."""
        n, v = self._spans(columns)
        if not self._on_chip:
            flagged = sums._replace(free=sums.free + self.ready * is_last)
            self._slots.store(cube, "fixpipe", flagged, _plane(tile, step), n=n, v=v)
            return
        shares = self._vectors.shares(tile.m)
        for core, m in enumerate(shares):
            wait = sums.full * (core == 0) + [self._free[core]] * (columns[0] == 0)
            signal = sums.free * (core == len(shares) - 1) + [self.ready[core]] * is_last
            into = self._rings[core][step].at(0, columns[0])
            cube.move("fixpipe", sums.slot.at(m[0]), into, m=m, n=n, v=v, wait=wait, signal=signal)

    def fetch(
        self, tile: Tile, agent: Agent, core: VectorCore, step: Position, use: Position, m: Span, width: int
    ) -> Held:
        """Some of a step's rows, once the agent has waited for its flag."""
        ring, (n, v) = self._rings[core.number], self._spans((0, width))
        if self._on_chip:
            return Held(ring[use], [], [self._free[core.number]])
        return self._slots.load(agent, core.load, Held.of(ring, use), _plane(tile, step), m=m, n=n, v=v)

    def _spans(self, columns: Span) -> tuple[Span, Span]:
        return (columns, None) if self._axis == "n" else (None, columns)


class ToCube:
    """The rounded weights, from the vector cores' UB to L1."""

    def __init__(self, phase: Phase[Attention], plan: Plan, rows: int) -> None:
        program, shape = phase.program, (padded(rows), plan.step_keys)
        problem, self._on_chip = program.problem, plan.on_chip
        self._ready = VectorCores(program.arch).flags("P ready")
        slots = plan.lag + 1
        if not plan.on_chip:
            self._slots = Workspace(program, "P", "mn", problem.dtype, slots, shape)
            doubled_bytes = _SLOTS * shape[0] * shape[1] * problem.element_bytes
            slots = 1 if problem.latent and doubled_bytes > _MOST_DOUBLED_WEIGHTS else _SLOTS
        self._ring = phase.ring("L1 P", "mn", "l1", shape, slots, dtype=problem.dtype)

    def send(
        self,
        tile: Tile,
        agent: Agent,
        core: VectorCore,
        weights: Held,
        step: Position,
        box: tuple[int, int, int],
        is_last: bool,
    ) -> None:
        """`box` is the first row, the rows and the keys."""
        m, n = box[:2], (0, box[2])
        slot, wait, signal = weights.slot, weights.full, weights.free + [self._ready[core.number]] * is_last
        if self._on_chip:
            agent.move(core.store, slot, self._ring[step].at(m[0]), m=m, n=n, wait=wait, signal=signal)
        else:
            self._slots.store(agent, core.store, Held(slot, wait, signal), _plane(tile, step), m=m, n=n)

    def fetch(self, tile: Tile, cube: Agent, step: Position, keys: int) -> Held:
        ring = self._ring
        cube.wait(*self._ready)
        if self._on_chip:
            return Held(ring[step], [], [])
        return self._slots.load(cube, "mte2", Held.of(ring, step), _plane(tile, step), n=(0, keys))
