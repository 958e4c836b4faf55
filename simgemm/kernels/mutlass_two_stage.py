"""MUTLASS's `MainloopMp22TwoStage`. Its two stages are one buffer in shared memory and one in registers."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.errors import SimgemmError
from simgemm.integers import ceil_div
from simgemm.kernels.common.alignment import access_bytes, check_alignment, check_plain_layouts
from simgemm.kernels.common.choices import Stages
from simgemm.kernels.common.kernel import Kernel
from simgemm.kernels.common.mutlass_names import ALIASES, REFUSALS, operand_declarations
from simgemm.kernels.common.orders import transposed
from simgemm.kernels.common.register_epilogue import RegisterEpilogue
from simgemm.kernels.common.space import combinations
from simgemm.kernels.common.split_k import add_reduction, k_parts
from simgemm.problem import Problem, Size, Values
from simgemm.program import Program, Tile, TileGrid
from simgemm.program.index import Position
from simgemm.program.work import row_major

_SIMT_THREADS_ALONG = 16
_WARP_TILE_SIDE = 128
_MMA_DEPTH_BYTES = 32
_WIDEST_ACCESS_BYTES = 16
_SIMT_TILES = ((128, 128), (128, 64), (128, 32))
_TENSOR_TILES = ((256, 256), (256, 128), *_SIMT_TILES)


class TwoStageParams(Values):
    tile_m: Size = Field(description="Rows of D in a tile.")
    tile_n: Size = Field(description="Columns of D in a tile.")
    tile_k: Size = Field(description="Steps of k in the shared buffer.")
    stages: Stages = Field(2, description="Always 2, which is also what `auto` gives.")
    alignment: Size = Field(
        description="Elements in each access to A and B, of which their contiguous extents must be "
        "multiples. By default the most that they allow, up to 16 bytes."
    )


class MutlassTwoStage(Kernel[TwoStageParams]):
    """MUTLASS's two-stage main loop: SIMT for f32, and MP22's tensor unit for the other types."""

    name = "mutlass-two-stage"
    Params = TwoStageParams
    portable = False
    features = frozenset({"alpha", "beta", "has_bias", "split_k"})
    aliases = {**ALIASES, "AlignmentA": "alignment", "AlignmentB": "alignment"}
    refusals = {
        **REFUSALS,
        **dict.fromkeys(("AlignmentC", "AlignmentD"), "this kernel's epilogue takes any alignment."),
        **dict.fromkeys(("KernelSchedule", "EpilogueSchedule"), "MP22 has only the automatic one."),
        "ClusterShape": "MP22 has no clusters.",
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        """The library's largest tile that leaves the cores about evenly loaded."""
        simt = _is_simt(problem, arch)

        def work_of_busiest_core(tile: tuple[int, int]) -> float:
            m, n = given.get("tile_m", tile[0]), given.get("tile_n", tile[1])
            blocks = ceil_div(problem.m, m) * ceil_div(problem.n, n) * problem.batch * problem.split_k
            # A tile's sides stand for its loads and barriers.
            return float(ceil_div(blocks, arch.cores) * (m * n + 32 * (m + n)))

        m, n = min(_SIMT_TILES if simt else _TENSOR_TILES, key=work_of_busiest_core)
        return {
            "tile_m": m,
            "tile_n": n,
            "tile_k": 8 if simt else int(2 * _MMA_DEPTH_BYTES / problem.element_bytes),
            "alignment": max(1, int(access_bytes(problem) / problem.element_bytes)),
        }

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        simt = _is_simt(problem, arch)
        sides = (32, 64, 128) if simt else (32, 64, 128, 256)
        depth = 4 if simt else int(2 * _MMA_DEPTH_BYTES / problem.element_bytes)
        return combinations(given, tile_m=sides, tile_n=sides, tile_k=(depth, 2 * depth))

    def __init__(self, problem: Problem, params: TwoStageParams, arch: Arch) -> None:
        stages = 2 if params.stages == "auto" else params.stages
        super().__init__(problem, params.model_copy(update={"stages": stages}), arch)
        self.simt = _is_simt(problem, arch)
        self.instruction_k = 1 if self.simt else int(_MMA_DEPTH_BYTES / problem.element_bytes)

    def check(self) -> None:
        problem, params = self.problem, self.params
        check_plain_layouts(problem, self.name)
        if not self.simt and "mma_side" not in self.arch.kernels[self.name]:
            raise SimgemmError(
                f"On {self.arch.name}, {self.name} runs only as SIMT, not on {problem.dtype}. "
                "Use the kernel warp-specialized."
            )
        if params.stages != 2:
            raise SimgemmError(f"stages = {params.stages}: {self.name} always has 2. Accepted: 2, auto.")
        if problem.acc_dtype == "f16":
            raise SimgemmError(f"acc_dtype = f16: {self.name} sums {problem.dtype} in f32.")
        side = _SIMT_THREADS_ALONG if self.simt else max(1, int(self.cost("mma_side")))
        unit = "threads" if self.simt else "matrix instruction"
        for name, step in (("tile_m", side), ("tile_n", side), ("tile_k", self.instruction_k)):
            if (size := getattr(params, name)) % step:
                raise SimgemmError(
                    f"{name} = {size} must be a multiple of {step}, to suit the {side} x {side} {unit}."
                )
        widths = [
            width for width in (1, 2, 4, 8, 16) if width * problem.element_bytes <= _WIDEST_ACCESS_BYTES
        ]
        if params.alignment not in widths:
            raise SimgemmError(
                f"alignment = {params.alignment} is no access of {problem.dtype}. "
                f"Accepted: {', '.join(map(str, widths))}."
            )
        rule = f"the kernel has alignment = {params.alignment}"
        needed_bytes = int(params.alignment * problem.element_bytes)
        check_alignment(problem, "ab", needed_bytes, rule, "Pad it, or lower the alignment.")

    def build(self, program: Program) -> None:
        _Schedule(program, self)
        add_reduction(program, "smem", launches=True)

    @property
    def reader_tile(self) -> tuple[int, int]:
        """The part of a tile for which one thread (SIMT) or one warp reads its own operands."""
        m, n = self.params.tile_m, self.params.tile_n
        if self.simt:
            return m // _SIMT_THREADS_ALONG, n // _SIMT_THREADS_ALONG
        return m // max(1, m // _WARP_TILE_SIDE), n // max(1, n // _WARP_TILE_SIDE)

    def details(self) -> dict[str, Any]:
        params, side = self.params, 1 if self.simt else int(self.cost("mma_side"))
        readers = params.tile_m * params.tile_n // (self.reader_tile[0] * self.reader_tile[1])
        return {
            "builder": {
                "op class": "SIMT" if self.simt else "TensorOp",
                "instruction": f"{side}x{side}x{self.instruction_k}",
                "threads" if self.simt else "warps": readers,
                "leading zeros in k": -self.problem.k % params.tile_k,
            }
        }

    def source(self) -> str:
        params = self.params
        return "\n".join(
            [
                *operand_declarations(self.problem, "mutlass"),
                f"using OpClass = mutlass::arch::OpClass{'Simt' if self.simt else 'TensorOp'};",
                f"using TileShape = Shape<_{params.tile_m}, _{params.tile_n}, _{params.tile_k}>;",
                "using DispatchPolicy = mutlass::gemm::MainloopMp22TwoStage;",
                *(f"static constexpr int Alignment{operand} = {params.alignment};" for operand in "AB"),
            ]
        )


def _is_simt(problem: Problem, arch: Arch) -> bool:
    return arch.pipes[arch.matrix_pipe(problem.dtype)].role == "vector"


class _Schedule:
    """A K tile's k-blocks are two ops: all but the last, which read the shared buffer as they go, and the
    last, whose fragments are in registers while the buffer is refilled."""

    def __init__(self, program: Program, kernel: MutlassTwoStage) -> None:
        problem, arch, params = program.problem, program.arch, kernel.params
        self.kernel, self.params = kernel, params
        self.load, self.move = arch.pipe_for("load"), arch.pipe_for("move")
        self.matrix = arch.matrix_pipe(problem.dtype)
        m, n, k = params.tile_m, params.tile_n, params.tile_k
        stage_bytes = (m + n) * k * problem.element_bytes
        accesses = (m + n) * k / params.alignment / max(1, kernel.cost("warp_threads"))
        self.load_cycles = accesses * kernel.cost("warp_access_cycles")

        readers = m * n // (kernel.reader_tile[0] * kernel.reader_tile[1])
        threads = readers * (1 if kernel.simt else kernel.cost("warp_threads"))
        # The fragments of two k-blocks take at most two more stages' worth.
        register_bytes = int(4 * m * n + 3 * stage_bytes + 4 * threads * kernel.cost("other_registers"))
        room = arch.capacity_bytes("registers")
        strips_bytes = 2 * m * n if problem.beta else 0
        resident = int(
            min(
                room // (register_bytes + strips_bytes),
                arch.capacity_bytes("smem") // stage_bytes,
                kernel.cost("max_resident_blocks"),
            )
        )
        resident = max(1, resident)
        work = TileGrid(
            (problem.m, problem.n, problem.k),
            (m, n),
            batch=problem.batch,
            order=transposed(row_major),
            k_parts=k_parts(program, k),
        )
        phase = program.phase("gemm", work, blocks=work.count, resident=resident, dynamic=True)
        depth = kernel.instruction_k
        self.prefetched = [
            phase.ring("prefetched A", "a", "registers", (m, k)),
            phase.ring("prefetched B", "b", "registers", (k, n)),
        ]
        self.shared = [phase.ring("A", "a", "smem", (m, k)), phase.ring("B", "b", "smem", (k, n))]
        self.fragments = [
            phase.ring("fragments of A", "a", "registers", (m, depth), 2),
            phase.ring("fragments of B", "b", "registers", (depth, n), 2),
        ]
        self.acc = phase.ring("sum", "d", "registers", (m, n), dtype=problem.acc_dtype)
        program.check_capacity()  # before the epilogue cuts a tile of any size into strips
        self.epilogue = RegisterEpilogue(
            phase,
            self.acc,
            passes=kernel.cost("convert_passes"),
            spare_register_bytes=room // resident - register_bytes,
        )
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        params, cost, threads = self.params, self.kernel.cost, tile.agent("threads")
        m, n, depth = (0, params.tile_m), (0, params.tile_n), self.kernel.instruction_k
        head = params.tile_k - depth
        instruction = (*self.kernel.reader_tile, depth)
        last = (tile.k - 1) // params.tile_k
        # The short K tile comes first, behind leading zeros.
        shift = -tile.k % params.tile_k

        def prefetch(start: Position) -> None:
            threads.spend(self.load_cycles)
            for ring in self.prefetched:
                threads.load(self.load, ring[0], m=m, n=n, k=(start, params.tile_k))

        def refill(start: Position) -> None:
            threads.drain(self.load)
            for source, ring in zip(self.prefetched, self.shared, strict=True):
                threads.move(self.move, source[0], ring[0], m=m, n=n, k=(start, params.tile_k))
            threads.drain(self.move)
            threads.spend(cost("barrier_cycles"))

        def step(index: Position, is_first: bool, is_last: bool) -> None:
            start = index * params.tile_k - shift
            a, b = self.shared[0][0], self.shared[1][0]
            fragments = [ring[index] for ring in self.fragments]
            if not is_last:
                prefetch(start + params.tile_k)
            if head:
                threads.mma(
                    self.matrix,
                    a,
                    b,
                    self.acc[0],
                    m=m,
                    n=n,
                    k=(start, head),
                    start="zero" if is_first else "keep",
                    instruction=instruction,
                )
            for source, fragment in zip((a.at(0, head), b.at(head, 0)), fragments, strict=True):
                threads.move(self.move, source, fragment, m=m, n=n, k=(start + head, depth))
            threads.drain(self.matrix)
            threads.drain(self.move)
            if not is_last:
                threads.spend(cost("barrier_cycles"))
                refill(start + params.tile_k)
            threads.mma(
                self.matrix,
                fragments[0],
                fragments[1],
                self.acc[0],
                m=m,
                n=n,
                k=(start + head, depth),
                start="zero" if is_first and not head else "keep",
                instruction=instruction,
            )

        threads.spend(cost("block_start_cycles"))
        prefetch(-shift)
        refill(-shift)
        if last:
            step(0, True, False)
        with tile.loop(last - 1) as before:
            step(before + 1, False, False)
        step(last, not last, True)
        threads.drain(self.matrix)
        self.epilogue.issue(threads)
