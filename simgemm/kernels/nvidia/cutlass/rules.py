"""A tiling in CUTLASS's terms, and why its builders for sm90 would refuse it or build another kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import NamedTuple

from simgemm.kernels.nvidia.specialized.orders import cutlass_swizzle, is_along_m
from simgemm.kernels.nvidia.specialized.params import SpecializedParams
from simgemm.kernels.nvidia.specialized.tiling import stage_bytes
from simgemm.kernels.shared.alignment import access_bytes, contiguous_axis, threads_tile_a_copy
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div, round_up

FP8 = ("e4m3", "e5m2")
WGMMA_K_BYTES = 32
USUAL_WIDTHS = (256, 192, 128, 96, 64, 32, 16, 8)
"""Any other needs the extended MMA shapes."""
_WGMMA_ROWS = 64
_GROUP_THREADS = 128
_SMEM_BYTES = 232_448
# Barriers and the padding between the arrays.
_SMEM_OVERHEAD_BYTES = 1024
_BARRIER_BYTES = 16
_SWIZZLE_ROWS = 8
_SWIZZLE_BYTES = 128
_LEAST_COPY_BYTES = 4
_MOST_SUMS_BYTES_WITHOUT_TMA = 128 * _GROUP_THREADS * 4


class Side(NamedTuple):
    """One of the two operands, with the side of the tile that it spans."""

    operand: str
    axis: str
    tile: int
    cluster: int


@dataclass(frozen=True)
class Build:
    problem: Problem
    params: SpecializedParams

    @cached_property
    def sides(self) -> tuple[Side, ...]:
        """CUTLASS's M and N. With `swap_ab`, it computes the transposed product."""
        params = self.params
        a, b = (
            Side("a", "m", params.tile_m, params.cluster_m),
            Side("b", "n", params.tile_n, params.cluster_n),
        )
        return (b, a) if params.swap_ab else (a, b)

    @property
    def is_cooperative(self) -> bool:
        return self.params.schedule == "cooperative" and self.params.persistent

    @property
    def instruction_width(self) -> int:
        return next(width for width in range(256, 0, -8) if self.sides[1].tile % width == 0)

    @property
    def stored_dtype(self) -> str:
        return self.problem.acc_dtype if self.problem.split_k > 1 else self.problem.out_dtype

    @property
    def reads_c(self) -> bool:
        return bool(self.problem.beta) and self.problem.split_k == 1

    @property
    def adds_bias(self) -> bool:
        return self.problem.has_bias and self.problem.split_k == 1

    @property
    def tiles(self) -> tuple[int, int]:
        return ceil_div(self.problem.m, self.params.tile_m), ceil_div(self.problem.n, self.params.tile_n)

    @property
    def is_along_m(self) -> bool:
        """Along CUTLASS's M."""
        return is_along_m(self.params, *self.tiles) != self.params.swap_ab

    @property
    def stage_bytes(self) -> int:
        """As the builder counts them: with the scales and two barriers."""
        problem, params = self.problem, self.params
        size = stage_bytes(problem, params.tile_m, params.tile_n, params.tile_k)
        if problem.scale_group_k:
            size += 4 * sum(ceil_div(side.tile, self.scale_group(side)) for side in self.sides)
        return round_up(size, _SWIZZLE_BYTES) + _BARRIER_BYTES

    def most_stages(self) -> int:
        return (_SMEM_BYTES - _SMEM_OVERHEAD_BYTES - self._epilogue_bytes()) // self.stage_bytes

    def carveout_bytes(self) -> int:
        """What to withhold from the builder so that it arrives at `stages`."""
        return _SMEM_BYTES - round_up(int(self.params.stages) * self.stage_bytes, _SWIZZLE_BYTES)

    def scale_group(self, side: Side) -> int:
        return getattr(self.problem, f"scale_group_{side.axis}") or 1

    def objections(self) -> Iterator[str]:
        yield from self._to_problem()
        yield from self.objections_to_tile()
        yield from self._to_order()
        if self.params.stream_k and self.params.loads == "threads":
            yield "its stream-K scheduler is printed only for loads = dma"
        if int(self.params.stages) > self.most_stages():
            yield f"its epilogue leaves shared memory for {self.most_stages()} stages"

    def objections_to_tile(self) -> Iterator[str]:
        problem, params, (rows, columns) = self.problem, self.params, self.sides
        if params.schedule == "in-turn":
            yield "it has no schedule in-turn"
        if params.consumers != (2 if params.persistent else 1):
            yield "its persistent kernels have two consumer groups, and the others one"
        if rows.tile % (step := _WGMMA_ROWS * (1 + self.is_cooperative)):
            yield f"its {params.schedule} kernel needs tile_{rows.axis} in multiples of {step}"
        if problem.dtype == "int8" and self.instruction_width % 16 and self.instruction_width > 24:
            yield f"no int8 instruction is {self.instruction_width} wide"
        # A swapped ping-pong tile of 256 rows compiles, and gave wrong values on an H100.
        if problem.scale_group_k and (rows.tile != 128 or params.swap_ab or not self.is_cooperative):
            yield "its scaled kernel is known to be right only cooperative and unswapped, with tile_m = 128"
        sums_bytes = rows.tile * columns.tile * FORMATS[problem.acc_dtype].bytes / (1 + self.is_cooperative)
        if params.loads == "threads" and sums_bytes > _MOST_SUMS_BYTES_WITHOUT_TMA:
            yield "with loads = threads its consumers have fewer registers, and this tile spills"
        if any(side.tile % self.scale_group(side) for side in self.sides):
            yield "its tiles hold whole groups of scales"
        if problem.scale_group_k not in (None, params.tile_k):
            yield "its scaled kernel needs tile_k = scale_group_k"
        for side, sharing in ((rows, columns.cluster), (columns, rows.cluster)):
            yield from self._to_loads(side, sharing)

    def _to_loads(self, side: Side, sharing: int) -> Iterator[str]:
        problem, name = self.problem, f"tile_{side.axis}"
        is_k_major = contiguous_axis(problem, side.operand) == "k"
        width = self.instruction_width if side == self.sides[1] else side.tile
        run_bytes = int(width * problem.element_bytes)
        if (
            not is_k_major
            and run_bytes % _SWIZZLE_BYTES
            and (_SWIZZLE_BYTES % run_bytes or width < side.tile)
        ):
            yield f"it loads {side.operand.upper()} in narrow strips with {name} = {side.tile}"
        if (side.tile if is_k_major else self.params.tile_k) % (_SWIZZLE_ROWS * sharing):
            yield f"{sharing} blocks cannot each load whole groups of 8 rows of {side.operand.upper()}'s tile"
        if self.params.loads == "threads":
            extents = (self.params.tile_k, side.tile)[:: 1 if is_k_major else -1]
            if not threads_tile_a_copy(_GROUP_THREADS, extents, self.alignment(side.operand)):
                yield f"the producer's threads do not cover {side.operand.upper()}'s tile evenly"

    def alignment(self, operand: str, dtype: str | None = None) -> int:
        """In elements, of the inputs' type unless another is given."""
        pitch = getattr(self.problem, contiguous_axis(self.problem, operand))
        return gcd(pitch, int(16 / FORMATS[dtype or self.problem.dtype].bytes))

    def _to_problem(self) -> Iterator[str]:
        problem, params = self.problem, self.params
        if access_bytes(problem) < _LEAST_COPY_BYTES:
            yield "its Hopper kernels need the rows of A and B in multiples of 4 bytes, so pad them"
        if problem.element_bytes != 2 and {contiguous_axis(problem, each) for each in "ab"} != {"k"}:
            yield f"it has this kernel for {problem.dtype} only with layout_a = row and layout_b = column"
        if problem.acc_dtype == "f16" and problem.dtype not in ("f16", *FP8):
            yield f"it does not sum {problem.dtype} in f16"
        if problem.promote_k and problem.dtype not in FP8:
            yield "it promotes the sums of 8-bit floats only"
        if problem.scale_group_k and (problem.scale_group_k % 128 or params.scaling_order != "product"):
            yield "its scaled kernel needs scale_group_k in multiples of 128, and scaling_order = product"
        if problem.scale_group_k and problem.split_k > 1:
            yield "its scaled kernel takes all of k"
        if params.loads == "threads" and (problem.promote_k or problem.scale_group_k):
            yield "it promotes and scales sums only with loads = dma"
        if params.loads == "threads" and (params.epilogue == "staged" or not params.persistent):
            yield "with loads = threads, it needs epilogue = direct and persistent = true"
        if self.adds_bias and params.epilogue == "direct":
            yield "it adds a bias only with epilogue = staged"
        c_pitch_bytes = getattr(problem, contiguous_axis(problem, "c")) * FORMATS[problem.c_dtype].bytes
        if self.reads_c and params.epilogue == "staged" and c_pitch_bytes % 16:
            yield "with epilogue = staged, it needs the rows of C in multiples of 16 bytes"
        part = problem.split_k * (problem.promote_k or params.tile_k)
        if problem.split_k > 1 and (problem.batch > 1 or problem.k % part):
            yield f"it runs the parts of k as a batch, which needs batch = 1 and k in multiples of {part}"

    def _to_order(self) -> Iterator[str]:
        params, (rows, columns) = self.params, self.tiles
        swizzle = cutlass_swizzle(params, rows, columns)
        clusters = (ceil_div(rows, params.cluster_m), ceil_div(columns, params.cluster_n))
        is_unpadded = swizzle == params.swizzle and not any(count % swizzle for count in clusters)
        if not (params.tile_order == "cutlass" or (params.tile_order == "bands" and is_unpadded)):
            yield "its scheduler has another order of tiles, tile_order = cutlass"
        if not params.persistent and (swizzle > 1 or not self.is_along_m):
            yield f"without persistence, its tiles go along {self.sides[0].axis} with swizzle = 1"

    def _epilogue_bytes(self) -> int:
        """The strips of C and D that the builder stages, and the bias."""
        if self.params.epilogue == "direct":
            return 0
        rows, columns = (side.tile for side in self.sides)
        c_bytes, d_bytes = FORMATS[self.problem.c_dtype].bytes, FORMATS[self.stored_dtype].bytes
        is_wide = d_bytes == 1 and columns % 64 == 0 and not self.is_cooperative
        width = columns if columns < 32 else gcd(columns, 64 if is_wide else 32)
        strip = _WGMMA_ROWS * (1 + self.is_cooperative) * width
        strips = ceil_div(rows * columns, strip)
        of_c, of_d = min(strips, 4) * self.reads_c, min(strips, 2)
        if self.reads_c and c_bytes == d_bytes > 1:
            of_c, of_d = max(of_c, of_d + 1), 0
        return int(strip * (of_c * c_bytes + of_d * d_bytes)) + 4 * self.params.tile_n * self.adds_bias
