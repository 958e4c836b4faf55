"""What the arch's `[kernels.warp-specialized]` table says about the matrix instruction and the block."""

from dataclasses import dataclass
from typing import NamedTuple

from simgemm.arch import Arch
from simgemm.kernels.nvidia.specialized.params import MAX_CONSUMERS, NAME
from simgemm.kernels.shared.alignment import contiguous_axis
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError

_ROW_COUNTS = (256, 128, 64, 32, 16, 8)
MIN_DEPTH_BYTES = 32


class Share(NamedTuple):
    """One consumer group's part of a tile, and the m x n of the instructions that cover it."""

    m: int
    n: int
    instruction_m: int
    instruction_n: int


@dataclass(frozen=True)
class Instructions:
    """The shapes of the matrix instruction: for each number of rows, its widths. Largest first."""

    widths: tuple[tuple[int, tuple[int, ...]], ...]

    def largest_dividing(self, rows: int, columns: int) -> tuple[int, int] | None:
        fitting = ((m, n) for m, widths in self.widths if rows % m == 0 for n in widths if columns % n == 0)
        return next(fitting, None)

    def share(self, tile_m: int, tile_n: int, groups: int, swap_ab: bool) -> Share | None:
        """Groups split the instruction's row side while whole instructions remain, then the other side."""
        rows, columns = (tile_n, tile_m) if swap_ab else (tile_m, tile_n)
        if (whole := self.largest_dividing(rows, columns)) is None:
            return None
        for down in range(min(groups, rows // whole[0]), 0, -1):
            across = groups // down
            if groups % down or rows // whole[0] % down or columns % across:
                continue
            if shape := self.largest_dividing(rows // down, columns // across):
                if swap_ab:
                    return Share(columns // across, rows // down, shape[1], shape[0])
                return Share(rows // down, columns // across, *shape)
        return None

    def __str__(self) -> str:
        return "; ".join(
            f"{rows} x {{{', '.join(map(str, widths[::-1]))}}}"
            if len(widths) < 6
            else f"{rows} x {{{widths[-1]}, {widths[-2]}, ..., {widths[0]}}}"
            for rows, widths in self.widths
        )


class Chip:
    """The arch, as this kernel sees it for one problem."""

    def __init__(self, problem: Problem, arch: Arch) -> None:
        self.problem, self.arch, self.table = problem, arch, arch.kernels[NAME]
        self.instructions = self._instructions()
        self.accumulator_bytes = FORMATS[problem.acc_dtype].bits // 8
        self.smem_bytes = arch.capacity_bytes("smem") - self.count("reserved_smem_bytes")

    def cost(self, key: str) -> float:
        return self.arch.kernel_cost(NAME, key)

    def count(self, key: str) -> int:
        """A limit or a switch. Those that a chip leaves out are 0."""
        return int(self.arch.kernels[NAME].get(key, 0))

    def instruction_k(self, tile_k: int) -> int:
        """The deepest instruction that divides the tile."""
        depth_bytes = max(self.count("deepest_mma_bytes"), MIN_DEPTH_BYTES)
        while tile_k * self.problem.element_bytes % depth_bytes and depth_bytes > MIN_DEPTH_BYTES:
            depth_bytes //= 2
        return int(depth_bytes / self.problem.element_bytes)

    def cluster_sizes(self) -> list[int]:
        table = self.arch.kernels[NAME]
        sizes = [size for size in range(2, 17) if f"idle_cores_in_clusters_of_{size}" in table]
        return [1, *(size for size in sizes if self.usable_cores(size) > 0)]

    def usable_cores(self, cluster_size: int) -> int:
        cores = self.arch.cores - self.count(f"idle_cores_in_clusters_of_{cluster_size}")
        return cores - cores % cluster_size

    def consumer_counts(self) -> range:
        return range(1, min(self.count("max_consumers"), MAX_CONSUMERS) + 1)

    def _instructions(self) -> Instructions:
        problem, step = self.problem, self.count("mma_width_step")
        k_major = all(contiguous_axis(problem, operand) == "k" for operand in "ab")
        longest = 0 if k_major or problem.dtype != "tf32" else self.count("longest_transposing_tf32_side")
        widths = []
        for rows in _ROW_COUNTS:
            least = max(1, self.count(f"narrowest_mma_of_{rows}_rows"))
            most = min(self.count(f"widest_mma_of_{rows}_rows"), longest or 1024)
            options = range(least, most + 1, step) if step else [least << power for power in range(11)]
            if most >= least and rows <= (longest or rows):
                widths.append((rows, tuple(width for width in reversed(options) if width <= most)))
        if not widths:
            raise SimgemmError(
                f"{self.arch.name} gives {NAME} no matrix instruction. It needs numbers such as "
                f"kernels.{NAME}.narrowest_mma_of_64_rows and widest_mma_of_64_rows."
            )
        return Instructions(tuple(widths))
