"""cuBLAS's kernels for a matrix times a few vectors: threads read the matrix straight into their registers,
one element at a time, and multiply with plain FMAs. Their source is not published, so the tilings follow the
grids that they were launched with."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.nvidia.threaded import block, vectors
from simgemm.kernels.nvidia.threaded.schedule import Plan, Schedule
from simgemm.kernels.shared.alignment import check_plain_layouts
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.orders import bands
from simgemm.kernels.shared.space import combinations
from simgemm.kernels.shared.split_k import Threads, add_reduction, equal_k_parts, output_of_splits
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size, Values
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

_OTHER_REGISTERS = 16
_AHEAD = 2
"""No barrier holds the warps together, so some always have loads under way."""


class Params(Values):
    tile_m: Size = Field(description="Rows of D in a tile.")
    tile_n: Size = Field(description="Columns of D in a tile.")
    tile_k: Size = Field(description="Steps of k that a block's threads ask for at once.")
    warps: Size = Field(le=32, description="Warps in a block. They share out the tile and its depth.")


class Gemv(Kernel[Params]):
    """A matrix times a few vectors, by plain loads and FMAs: cuBLAS's choice for the thinnest products."""

    name = vectors.NAME
    Params = Params
    portable = False
    features = frozenset({"alpha", "beta", "has_bias", "activation", "split_k"})

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        check_plain_layouts(problem, cls.name)
        values = vectors.tiling(problem, arch.cores)
        if not problem.leaves_split_open or given.keys() & {"tile_m", "tile_n", "tile_k"}:
            del values["split_k"]
        return values

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        usual = vectors.tiling(problem, arch.cores)
        sides = {
            name: (usual[name] // 2, usual[name], 2 * usual[name])
            for name in (f"tile_{vectors.long_axis(problem)}", "tile_k")
        }
        return combinations(given, **sides)

    def check(self) -> None:
        check_plain_layouts(self.problem, self.name)
        if self.problem.dtype not in (known := self.arch.pipe("fma").macs_per_cycle):
            raise SimgemmError(f"gemv cannot multiply {self.problem.dtype}. Accepted: {', '.join(known)}.")
        block.check_fit(self.arch, self.block_bytes, self._thread_registers)

    @property
    def _thread_registers(self) -> int:
        params, problem = self.params, self.problem
        operands = (_AHEAD + 1) * (params.tile_m + params.tile_n) * params.tile_k * problem.element_bytes
        held = int(operands / block.REGISTER_BYTES) // (params.warps * block.WARP_THREADS)
        return (
            _OTHER_REGISTERS
            + held
            + block.sum_registers(problem, params.tile_m * params.tile_n, params.warps)
        )

    @property
    def block_bytes(self) -> dict[str, int]:
        return {"registers": block.register_bytes(self._thread_registers, self.params.warps)}

    @property
    def blocks_per_core(self) -> int:
        return block.blocks_per_core(self.arch, self.block_bytes, self.params.warps, self.cost("max_warps"))

    def doubt_about_bits(self) -> str:
        return "the real kernels share out each sum among threads, in an order that is not known"

    def build(self, program: Program) -> None:
        problem, params, cost = self.problem, self.params, self.cost
        m, n, k = params.tile_m, params.tile_n, params.tile_k
        long, few = (n, m) if vectors.long_axis(problem) == "n" else (m, n)
        # Along k, each thread needs its own element of every vector. Across k, a warp's threads share one.
        if vectors.runs_along_k(problem):
            each = cost("along_k_element_cycles") + few * cost("vector_cycles")
        else:
            each = cost("across_k_element_cycles")
        cycles = long * k * max(each, few / self.arch.pipes["fma"].macs_per_cycle[problem.dtype])
        parts = equal_k_parts(program, k)
        output_of_splits(program, len(parts))
        plan = Plan(
            tile=(m, n, k),
            order=bands(1),
            k_parts=parts,
            short_step_first=False,
            adds_in_place=False,
            resident=self.blocks_per_core,
            slots=_AHEAD + 1,
            ahead=_AHEAD,
            copies="beside",
            thread_bytes=(int(problem.element_bytes),) * 2,
            product=block.Product("fma", (m, n, 1), cycles, 0),
            start_cycles=cost("block_start_cycles"),
            step_cycles=0,
            copy_cycles=0,
            epilogue_cycles=0,
            epilogue_passes=1,
            buffer="registers",
        )
        Schedule(program, plan)
        threads = Threads(block.copy_pipe(self.arch), cost("reduction_cycles"))
        add_reduction(program, "smem", launches=True, threads=threads)
