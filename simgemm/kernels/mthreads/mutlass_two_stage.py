"""MUTLASS's `MainloopMp22TwoStage`. Its two stages are one buffer in shared memory and one in registers."""

from collections.abc import Iterator, Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.mthreads.two_stage.params import NAME, TwoStageParams
from simgemm.kernels.mthreads.two_stage.readers import (
    MMA_DEPTH_BYTES,
    SIMT_THREADS_ALONG,
    is_simt,
    readers_of,
)
from simgemm.kernels.mthreads.two_stage.schedule import Schedule
from simgemm.kernels.shared.alignment import (
    WIDEST_ACCESS_BYTES,
    access_bytes,
    check_alignment,
    check_multiples,
    check_plain_layouts,
    contiguous_axis,
    threads_tile_a_copy,
)
from simgemm.kernels.shared.dequantizing import check_groups_of_scales
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.mutlass_names import (
    ALIASES,
    REFUSALS,
    objections_to_problem,
    operand_declarations,
)
from simgemm.kernels.shared.rough_tiles import likeliest_tiles
from simgemm.kernels.shared.space import combinations
from simgemm.kernels.shared.split_k import add_reduction
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_WARP_THREADS = 128
_TRIED_TILES = 8
_SIMT_TILES = ((128, 128), (128, 64), (128, 32))
_TENSOR_TILES = ((256, 256), (256, 128), *_SIMT_TILES)


class MutlassTwoStage(Kernel[TwoStageParams]):
    """MUTLASS's two-stage main loop: SIMT for f32 and cf32, and MP22's tensor unit for the other types."""

    name = NAME
    Params = TwoStageParams
    portable = False
    features = frozenset(
        {
            "alpha",
            "beta",
            "has_bias",
            "activation",
            "split_k",
            "strides",
            "output_scales",
            "dequantize",
            "scale_group_m",
            "scale_group_n",
        }
    )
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
        simt = is_simt(problem, arch)

        def work_of_busiest_core(tile: tuple[int, int]) -> float:
            m, n = given.get("tile_m", tile[0]), given.get("tile_n", tile[1])
            blocks = ceil_div(problem.m, m) * ceil_div(problem.n, n) * problem.batch * problem.split_k
            # A tile's sides stand for its loads and barriers.
            return float(ceil_div(blocks, arch.cores) * (m * n + 32 * (m + n)))

        m, n = min(_SIMT_TILES if simt else _TENSOR_TILES, key=work_of_busiest_core)
        return {
            "tile_m": m,
            "tile_n": n,
            "tile_k": 8 if simt else int(2 * MMA_DEPTH_BYTES / problem.element_bytes),
            "alignment": max(1, int(access_bytes(problem) / problem.element_bytes)),
        }

    @classmethod
    def trials(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
        space = list(cls.search_space(problem, arch, given))
        depths = sorted({each["tile_k"] for each in space})
        tiles = likeliest_tiles(problem, arch, space, _TRIED_TILES, depths[-1], 2)
        # SIMT keeps to MUTLASS's depths: the chip was fitted with them, and a gain from more is unproven.
        deeper = [] if is_simt(problem, arch) else [depths[-1] << shift for shift in (1, 2, 3)]
        return [[tile | {"tile_k": depths[-1]} for tile in tiles], [{"tile_k": k} for k in depths + deeper]]

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        simt = is_simt(problem, arch)
        sides = (32, 64, 128) if simt else (32, 64, 128, 256)
        depth = 4 if simt else int(2 * MMA_DEPTH_BYTES / problem.element_bytes)
        return combinations(given, tile_m=sides, tile_n=sides, tile_k=(depth, 2 * depth))

    @classmethod
    def library_space(
        cls, problem: Problem, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Also narrower accesses, which let many threads share the copy of a small tile."""
        widest = cls.defaults(problem, arch, given)["alignment"]
        for tile in cls.search_space(problem, arch, given):
            for access in combinations(
                given, alignment=[widest >> shift for shift in range(widest.bit_length())]
            ):
                yield tile | access

    def __init__(self, problem: Problem, params: TwoStageParams, arch: Arch) -> None:
        stages = 2 if params.stages == "auto" else params.stages
        super().__init__(problem, params.model_copy(update={"stages": stages}), arch)
        self.readers = readers_of(problem, params, arch)
        self.simt = self.readers.simt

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
        check_groups_of_scales(problem, params)
        side = SIMT_THREADS_ALONG if self.simt else max(1, int(self.cost("mma_side")))
        unit = "threads" if self.simt else "matrix instruction"
        reason = f"the tile must suit the {side} x {side} {unit}"
        check_multiples(params, reason, tile_m=side, tile_n=side, tile_k=self.readers.k)
        widths = [width for width in (1, 2, 4, 8, 16) if width * problem.element_bytes <= WIDEST_ACCESS_BYTES]
        if params.alignment not in widths:
            raise SimgemmError(
                f"alignment = {params.alignment} is no access of {problem.dtype}. "
                f"Accepted: {', '.join(map(str, widths))}."
            )
        rule = f"the kernel has alignment = {params.alignment}"
        needed_bytes = int(params.alignment * problem.element_bytes)
        check_alignment(problem, "ab", needed_bytes, rule, "Pad it, or lower the alignment.")

    def build(self, program: Program) -> None:
        Schedule(program, self.params, self.readers)
        add_reduction(program, "smem", launches=True)

    def details(self) -> dict[str, Any]:
        params, side = self.params, 1 if self.simt else int(self.cost("mma_side"))
        return {
            "builder": {
                "op class": "SIMT" if self.simt else "TensorOp",
                "instruction": f"{side}x{side}x{self.readers.k}",
                "threads" if self.simt else "warps": self.readers.number,
                "leading zeros in k": -self.problem.k % params.tile_k,
            }
        }

    def library(self) -> str:
        return "MUTLASS"

    def objections(self) -> Iterator[str]:
        problem, params, readers = self.problem, self.params, self.readers
        yield from objections_to_problem(problem)
        if FORMATS[problem.dtype].is_complex:
            yield "its builder and its library have no complex kernel"
        if problem.dtype != problem.dtype_b:
            yield "A and B must have one type"
        threads = readers.number * (1 if self.simt else _WARP_THREADS)
        for operand, side in (("a", params.tile_m), ("b", params.tile_n)):
            extents = (params.tile_k, side)[:: 1 if contiguous_axis(problem, operand) == "k" else -1]
            is_too_wide = extents[0] > threads * params.alignment
            if is_too_wide or not threads_tile_a_copy(threads, extents, params.alignment):
                yield (
                    f"its {threads} threads, with {params.alignment} elements each, do not cover "
                    f"{operand.upper()}'s tile evenly"
                )
        # Its builder lays both operands out with the pitch of A.
        if self.simt and params.tile_n > params.tile_m:
            yield "its SIMT kernel needs tile_n to be at most tile_m"

    def source(self) -> str:
        params, readers = self.params, self.readers
        atoms = f"_{params.tile_m // readers.m}, _{params.tile_n // readers.n}, _1"
        return "\n".join(
            [
                *operand_declarations(self.problem, params.tile_m, params.tile_n, params.tile_k),
                f"using OpClass = mutlass::arch::OpClass{'Simt' if self.simt else 'TensorOp'};",
                f"using AtomLayout = Layout<Shape<{atoms}>>;",
                "using DispatchPolicy = mutlass::gemm::MainloopMp22TwoStage;",
                *(f"static constexpr int Alignment{operand} = {params.alignment};" for operand in "AB"),
            ]
        )
