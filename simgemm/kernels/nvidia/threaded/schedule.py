"""What one block issues: its warps copy K tiles into a ring some steps ahead, multiply, and store."""

from dataclasses import dataclass
from typing import Literal

from simgemm.kernels.nvidia.threaded.block import Product, copy_pipe
from simgemm.kernels.shared.register_epilogue import RegisterEpilogue
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.program import Agent, Program, Tile, TileGrid
from simgemm.program.index import Position
from simgemm.program.work import TileOrder
from simgemm.support.integers import ceil_div

_ZEROED_ELEMENTS = 8192
_ISSUED_BYTES_PER_CYCLE = 64
"""An SM's port to L2. With the arch's own rate here, a faster pipe would start its copies later."""


@dataclass(frozen=True)
class Plan:
    tile: tuple[int, int, int]
    order: TileOrder
    k_parts: list[tuple[int, int]]
    short_step_first: bool
    """Whether what is left of k over whole K tiles comes first, as in CUTLASS, and not last."""
    adds_in_place: bool
    """Whether the splits of k add to D, and not to a workspace."""
    resident: int
    slots: int
    ahead: int
    """K tiles that are being copied while one is multiplied."""
    copies: Literal["beside", "after", "after the previous"]
    """When a step issues its copies: beside its product, after it, or once the step before has ended."""
    thread_bytes: tuple[int, int]
    """What a thread copies at a time, of A and of B."""
    product: Product

    start_cycles: float
    step_cycles: float
    copy_cycles: float
    """The warps' own time: once for a block, before each product, and for a step's copies."""
    epilogue_cycles: float
    epilogue_passes: float
    buffer: str = "smem"
    """Where the K tiles land."""


def adds_plainly(problem: Problem) -> bool:
    """Whether D is a plain sum, in a type that splits of k can add to."""
    has_epilogue = problem.alpha != 1 or problem.beta or problem.has_bias or problem.activation != "none"
    return (
        not (has_epilogue or problem.scales_output or problem.dequantizes)
        and FORMATS[problem.out_dtype].bits >= 16
    )


def add_zeroing(program: Program) -> None:
    """A phase that clears D, for splits that add to it."""
    problem, arch = program.problem, program.arch
    along = min(problem.n if problem.layout_c == "row" else problem.m, _ZEROED_ELEMENTS)
    shape = (_ZEROED_ELEMENTS // along, along)[:: 1 if problem.layout_c == "row" else -1]
    phase = program.phase(
        "zero", TileGrid((problem.m, problem.n, 1), (shape[0], shape[1]), batch=problem.batch)
    )
    zeros = phase.ring("zeros", "d", "registers", (shape[0], shape[1]))

    def issue(tile: Tile) -> None:
        warps = tile.agent("warps")
        warps.vector(arch.pipe_for("vector"), "zero", [], zeros[0], wait=zeros.free, signal=zeros.full)
        warps.store(arch.pipe_for("store"), zeros[0], wait=zeros.full, signal=zeros.free)

    phase.each_tile(issue)


class Schedule:
    def __init__(self, program: Program, plan: Plan) -> None:
        problem, arch, (m, n, k) = program.problem, program.arch, plan.tile
        self.plan, self.whole = plan, ((0, m), (0, n))
        self.load, self.vector, self.store = copy_pipe(arch), arch.pipe_for("vector"), arch.pipe_for("store")
        size = (problem.m, problem.n, problem.k)
        work = TileGrid(size, (m, n), batch=problem.batch, order=plan.order, k_parts=plan.k_parts)
        phase = program.phase(
            "gemm", work, blocks=work.count, resident=plan.resident, dynamic=True, launches=True
        )
        self.a = phase.ring("A", "a", plan.buffer, (m, k), plan.slots)
        self.b = phase.ring("B", "b", plan.buffer, (k, n), plan.slots)
        self.acc = phase.ring("acc", "d", "registers", (m, n), dtype=problem.acc_dtype)
        # The pipe works while the warps issue, and cannot be done before they are.
        stage_bytes = self.a.slot_bytes + self.b.slot_bytes
        self._streaming_cycles = min(plan.copy_cycles, stage_bytes / _ISSUED_BYTES_PER_CYCLE)
        self.partial, self.scales = None, []
        if problem.scale_group_k:
            self.partial = phase.ring("partial sum", "d", "registers", (m, n), dtype=problem.acc_dtype)
            self.scales = [
                phase.ring(name, name, "registers", program.tensors[name].extent(plan.tile), plan.slots)
                for name in ("scale_a", "scale_b")
            ]
        self.epilogue = None
        if not plan.adds_in_place:
            spare_bytes = (
                arch.capacity_bytes("registers") // plan.resident - phase.buffer_bytes()["registers"]
            )
            self.epilogue = RegisterEpilogue(
                phase, self.acc, passes=plan.epilogue_passes, spare_register_bytes=spare_bytes // 2
            )
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        plan, warps, (m, n) = self.plan, tile.agent("warps"), self.whole
        steps = ceil_div(tile.k, plan.tile[2])
        warps.spend(plan.start_cycles)
        self._first_k = (plan.short_step_first and tile.k % plan.tile[2]) or plan.tile[2]
        if plan.ahead:
            self._copy(warps, 0, True)
        with tile.loop(min(plan.ahead, steps) - 1) as counter:
            self._copy(warps, counter + 1, True)
        if self.partial:
            warps.vector(self.vector, "zero", [], self.acc[0], m=m, n=n)
        self._step(warps, 0, True, plan.ahead < steps)
        copying = max(1, steps - plan.ahead)
        with tile.loop(copying - 1) as counter:
            self._step(warps, counter + 1, False, True)
        with tile.loop(steps - copying) as counter:
            self._step(warps, counter + copying, False, False)
        warps.drain(plan.product.pipe)
        warps.spend(plan.epilogue_cycles)
        if self.epilogue:
            self.epilogue.issue(warps)
            return
        warps.vector(self.vector, "copy", [self.acc[0]], self.acc[0], m=m, n=n, passes=plan.epilogue_passes)
        warps.drain(self.vector)
        warps.store(self.store, self.acc[0], m=m, n=n, add=True)

    def _span(self, step: Position) -> tuple[Position, int]:
        depth = self.plan.tile[2]
        is_first = isinstance(step, int) and step == 0
        return (0, self._first_k) if is_first else (step * depth + (self._first_k - depth), depth)

    def _step(self, warps: Agent, step: Position, is_first: bool, copies: bool) -> None:
        plan, (m, n) = self.plan, self.whole
        if not plan.ahead:
            self._copy(warps, step, True)
        warps.wait(self.b.full)
        warps.spend(plan.step_cycles)
        warps.mma(
            plan.product.pipe,
            self.a[step],
            self.b[step],
            (self.partial or self.acc)[0],
            m=m,
            n=n,
            k=self._span(step),
            start="zero" if is_first or self.partial else "keep",
            instruction=plan.product.instruction,
            cycles=plan.product.pipe_cycles,
        )
        if plan.ahead and plan.copies == "beside":
            self._copy(warps, step + plan.ahead, copies)
        warps.spend(plan.product.warp_cycles)
        warps.drain(plan.product.pipe, int(plan.copies == "after the previous"))
        if self.partial:
            reads = [self.acc[0], self.partial[0], *(ring[step] for ring in self.scales)]
            warps.vector(self.vector, "add scaled, fused", reads, reads[0], m=m, n=n, k=(0, 1), passes=1)
            warps.drain(self.vector)
        if plan.ahead and plan.copies != "beside":
            self._copy(warps, step + plan.ahead, copies)

    def _copy(self, warps: Agent, step: Position, exists: bool) -> None:
        """A copy past the end of k is predicated off, but its instructions still run."""
        plan, (m, n) = self.plan, self.whole
        warps.spend(plan.copy_cycles - self._streaming_cycles)
        if exists:
            k = self._span(step)
            for ring in self.scales:
                warps.load(self.load, ring[step], m=m, n=n, k=k)
            of_a, of_b = plan.thread_bytes
            warps.load(self.load, self.a[step], m=m, k=k, thread_bytes=of_a)
            # A pipe's ops end in order, so the last one's signal stands for the whole stage.
            warps.load(self.load, self.b[step], n=n, k=k, thread_bytes=of_b, signal=self.b.full)
        warps.spend(self._streaming_cycles)
