"""Weights that the vector cores convert before the cube can take them, afresh for every output tile."""

from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.feeds import Feed, Path, Policy, Visit
from simgemm.kernels.ascend.cube.rounds import Round
from simgemm.kernels.ascend.cube.vector_cores import VectorCore, VectorCores
from simgemm.numerics.formats import FORMATS
from simgemm.program import Phase, Ring, Semaphore, Slot
from simgemm.program.index import Position
from simgemm.support.integers import pieces, round_up

_HALVES = ("ping", "pong")
_WORKSPACE_SLOTS = 2
_SHARE_OF_UB = 0.4


class WidenedFeed(Feed):
    """From UB straight into L1 where the chip can, and otherwise through a block's ring in global memory.

    The column `loads_before` counts the L1 tiles of B that a block's earlier tiles took.
    """

    def __init__(self, phase: Phase, params: family.CubeParams, policy: Policy, vectors: VectorCores) -> None:
        super().__init__(phase, "b", params, policy)
        self._vectors, program = vectors, phase.program
        self._weight_scales = program.tensors.get("scale_b") if self.problem.is_weight_only else None
        self._piece_k = self._deepest_piece()
        # A short load has fewer pieces, so the two sets of slots have flags of their own.
        self._rings = [[self._reserve(core, half) for half in _HALVES] for core in vectors.cores]
        self._is_direct = vectors.ub_reaches_l1
        slots = self.data.l1.slots if self._is_direct else _WORKSPACE_SLOTS
        self._ready, self._taken = (
            vectors.flags("weights ready"),
            vectors.flags("weights taken", slots, "slot"),
        )
        if self._is_direct:
            self.frees, self.arrivals = self._taken, self._ready
        else:
            shape = self.data.l1.shape
            self._workspace = program.tensor("wide weights", "kn", self.dtype, planes=slots, per_block=shape)

    def _deepest_piece(self) -> int:
        """It divides the L1 tile, and either lies within one group of scales or holds whole ones."""
        depth, columns = self.data.l1.shape
        row_bytes = len(_HALVES) * columns * (FORMATS[self.dtype].bytes + FORMATS[self.problem.dtype_b].bytes)
        room = _SHARE_OF_UB * self.phase.program.arch.capacity_bytes("ub") / row_bytes
        group = self._weight_scales.groups[0] if self._weight_scales else 1
        most = max(1, min(int(room), depth // (len(_HALVES) * len(self._vectors.cores))))
        return max(k for k in range(1, most + 1) if depth % k == 0 and (group % k == 0 or k % group == 0))

    def _reserve(self, core: VectorCore, half: str) -> list[Ring]:
        """The narrow weights, their scales if they have any, and the wide ones."""
        shape, ring, ending = (self._piece_k, self.data.l1.shape[1]), self.phase.ring, f"{half} {core.number}"
        rings = [ring(f"narrow B {ending}", "b", core.ub, shape)]
        if scales := self._weight_scales:
            rings.append(
                ring(f"scales of B {ending}", "scale_b", core.ub, scales.extent((1, *shape[::-1], 1)))
            )
        return [*rings, ring(f"wide B {ending}", "b", core.ub, shape, dtype=self.dtype)]

    @property
    def _passes(self) -> float:
        """A cast, then an offset and a scale. For bf16 those two are done in f32, with casts around them."""
        if not self._weight_scales:
            return self._vectors.passes(narrow=1)
        return self._vectors.passes(narrow=3) if self.dtype == "f16" else self._vectors.passes(4, narrow=1)

    def load(self, visit: Visit, turn: Round, offset: int, for_next_tile: bool = False) -> None:
        if offset % self.data.depth:
            return
        use, start = self._use(self.data, turn, offset), turn.start + offset
        depth = round_up(min(self.data.depth, turn.depth - offset), family.k_step(self.problem))
        plane, slot = visit.tile.column("loads_before") + use, self.data.l1[use]
        for core, share in zip(self._vectors.cores, self._vectors.shares(depth, self._piece_k), strict=True):
            self._convert(visit, core, use, start, share, plane)
        if scales := self.scales if self.scales and offset % self.scales.depth == 0 else None:
            k = (start, min(scales.depth, turn.depth - offset))
            self._load(
                visit, scales.l1[self._use(scales, turn, offset)], k, [scales.l1.free], [scales.l1.full]
            )
        if not self._is_direct:
            visit.loader.wait(*self._ready)
            signal, source = [*self._taken, self.data.l1.full], self._workspace
            visit.loader.load(
                "mte2", slot, k=(0, depth), source=source, plane=plane, wait=self.waits, signal=signal
            )

    def awaited(self, visit: Visit, offset: int, opens_tile: bool) -> list[Semaphore]:
        scales = [self.scales.l1.full] if self.scales and offset % self.scales.depth == 0 else []
        return super().awaited(visit, offset, opens_tile) + scales

    def _has_own_flag(self, scales: Path) -> bool:
        return True

    def _convert(
        self,
        visit: Visit,
        core: VectorCore,
        use: Position,
        start: Position,
        share: tuple[int, int],
        plane: Position,
    ) -> None:
        agent = core.agent(visit.tile)
        taken, ready = self._taken[core.number], self._ready[core.number]
        if not (parts := pieces(share[1], self._piece_k)):
            agent.drain(core.store)
            agent.wait(taken)
            agent.signal(ready)
        for number, (top, depth) in enumerate(parts):
            (*inputs, wide), k = (
                self._rings[core.number][number % len(_HALVES)],
                (start + share[0] + top, depth),
            )
            for ring in inputs:
                agent.load(core.load, ring[0], k=k, wait=ring.free, signal=ring.full)
            reads: list[Slot] = [ring[0] for ring in inputs]
            wait = [*(ring.full for ring in inputs), wide.free]
            done = [*(ring.free for ring in inputs), wide.full]
            agent.vector(
                core.vector, "widen", reads, wide[0], k=k, wait=wait, signal=done, passes=self._passes
            )
            wait = [wide.full, *[taken] * (number == 0)]
            done, k = [wide.free, *[ready] * (number == len(parts) - 1)], (share[0] + top, depth)
            if self._is_direct:
                agent.move(core.store, wide[0], self.data.l1[use].at(k[0], 0), k=k, wait=wait, signal=done)
            else:
                agent.store(
                    core.store, wide[0], k=k, target=self._workspace, plane=plane, wait=wait, signal=done
                )
