"""CATLASS's basic matmul: `MmadAtlasA2Pingpong`, and `MmadAtlasA2Preload` with its shuffled K."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Literal

from pydantic import Field

from simgemm.arch import Arch
from simgemm.errors import SimgemmError
from simgemm.integers import ceil_div, pieces, round_up
from simgemm.kernels.common.kernel import Kernel
from simgemm.kernels.common.orders import bands, transposed
from simgemm.kernels.common.space import combinations, covering
from simgemm.kernels.common.split_k import add_reduction, k_parts, output_of_splits
from simgemm.layout import FRACTAL_ROW_BYTES, FRACTAL_ROWS
from simgemm.numerics.formats import FORMATS
from simgemm.problem import Problem, Size, Values
from simgemm.program import Program, Semaphore, Tile, TileGrid
from simgemm.program.index import Position

_UNIT_FLAG_BYTES = 512


class Params(Values):
    tile_m: Size = Field(description="m of the L1 tile.")
    tile_n: Size = Field(description="n of the L1 tile.")
    tile_k: Size = Field(description="k of the L1 tile.")
    l0_m: Size = Field(description="m of the L0 tile; CATLASS needs it equal to `tile_m`.")
    l0_n: Size = Field(description="n of the L0 tile; CATLASS needs it equal to `tile_n`.")
    l0_k: Size = Field(description="k of the L0 tile.")
    stages: Size = Field(2, le=16, description="L1 slots for A and for B.")
    l0_stages: Size = Field(2, le=16, description="L0A and L0B slots.")
    l0c_stages: Size = Field(1, le=16, description="L0C slots.")
    swizzle: Size = Field(1, description="`o` of `GemmIdentityBlockSwizzle<o, d>`: tiles across a band.")
    swizzle_direction: int = Field(0, ge=0, le=1, description="`d`: bands of rows (0) or of columns (1).")
    unit_flag: bool = Field(True, description="Whether the store trails the last Mmad piece by piece.")
    preload: bool = Field(False, description="Whether the next tile's first load is issued early.")
    shuffle_k: bool = Field(False, description="Whether core c starts at K tile c and wraps round.")


class CatlassPingpong(Kernel[Params]):
    """CATLASS's ping-pong matmul on Ascend."""

    name = "catlass-pingpong"
    Params = Params
    portable = False
    features = frozenset({"split_k"})
    aliases = {"L1TileShape": "tile", "L0TileShape": "l0_tile", "swizzle_offset": "swizzle"}

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        """The guide's 128 x 256 tile, with the deepest K tiles up to the guide's that fit."""
        m = given.get("tile_m", given.get("l0_m", 128))
        n = given.get("tile_n", given.get("l0_n", 256))
        fractal_k = int(FRACTAL_ROW_BYTES / problem.element_bytes)

        def deepest(most: int, capacity: int, rows: int, slots: int) -> int:
            while most > fractal_k and most * rows * slots * problem.element_bytes > capacity:
                most //= 2
            return most

        l1_k = deepest(16 * fractal_k, arch.capacity_bytes("l1"), m + n, given.get("stages", 2))
        k = given.get("tile_k", max(l1_k, given.get("l0_k", 0)))
        l0_k = deepest(4 * fractal_k, arch.capacity_bytes("l0a"), max(m, n), given.get("l0_stages", 2))
        return {"tile_m": m, "tile_n": n, "tile_k": k, "l0_m": m, "l0_n": n, "l0_k": min(k, l0_k)}

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        sizes = (16, 32, 64, 96, 128, 192, 256, 384, 512)
        fractal_k = int(FRACTAL_ROW_BYTES / problem.element_bytes)
        return combinations(
            given,
            tile_m=covering(sizes, problem.m),
            tile_n=covering(sizes, problem.n),
            tile_k=covering((8 * fractal_k, 16 * fractal_k, 32 * fractal_k), problem.k),
            swizzle=(1, 3),
            swizzle_direction=(0 if problem.m > problem.n else 1,),
        )

    def check(self) -> None:
        params, problem = self.params, self.problem
        if FORMATS[problem.dtype].block:
            raise SimgemmError(f"{self.name} loads no scales. Use pto-gemm for {problem.dtype}.")
        if (params.l0_m, params.l0_n) != (params.tile_m, params.tile_n):
            raise SimgemmError(
                f"CATLASS needs the L0 tile's m and n ({params.l0_m} x {params.l0_n}) to equal the L1 "
                f"tile's ({params.tile_m} x {params.tile_n})."
            )
        if params.l0_k > params.tile_k:
            raise SimgemmError(f"l0_k = {params.l0_k} must be at most tile_k = {params.tile_k}.")
        for name in ("tile_m", "tile_n", "tile_k", "l0_k"):
            if getattr(params, name) * problem.element_bytes % FRACTAL_ROW_BYTES:
                step = int(FRACTAL_ROW_BYTES / problem.element_bytes)
                raise SimgemmError(
                    f"{name} = {getattr(params, name)} must be a multiple of {step}: CATLASS needs tile "
                    f"extents of whole {FRACTAL_ROW_BYTES}-byte blocks."
                )
        if problem.layout_c != "row":
            raise SimgemmError(f"{self.name} writes a row-major D, not layout_c = {problem.layout_c}.")

    def build(self, program: Program) -> None:
        _Schedule(program, self.params)
        add_reduction(program, "ub")

    def source(self) -> str:
        params = self.params
        unit_flag, shuffle = str(params.unit_flag).lower(), str(params.shuffle_k).lower()
        preloads = params.preload or params.shuffle_k
        policy = (
            f"MmadAtlasA2Preload<{unit_flag}, {shuffle}>" if preloads else f"MmadAtlasA2Pingpong<{unit_flag}>"
        )
        return (
            f"using DispatchPolicy = Gemm::{policy};\n"
            f"using L1TileShape = GemmShape<{params.tile_m}, {params.tile_n}, {params.tile_k}>;\n"
            f"using L0TileShape = GemmShape<{params.l0_m}, {params.l0_n}, {params.l0_k}>;\n"
            "using BlockScheduler = typename Gemm::Block::GemmIdentityBlockSwizzle"
            f"<{params.swizzle}, {params.swizzle_direction}>;"
        )


class _Schedule:
    def __init__(self, program: Program, params: Params) -> None:
        problem, cores = program.problem, program.arch.cores
        self.problem, self.params = problem, params
        self.target = output_of_splits(program)
        order = bands(params.swizzle, snake=True)
        work = TileGrid(
            (problem.m, problem.n, problem.k),
            (params.tile_m, params.tile_n),
            batch=problem.batch,
            order=transposed(order) if params.swizzle_direction else order,
            k_parts=k_parts(program, params.tile_k),
            # The variant is the K tile at which the core starts.
            variant=(lambda at, k: at % cores % -(-k // params.tile_k)) if params.shuffle_k else None,
        )
        self.preloads = params.preload and params.stages > 1
        phase = program.phase("gemm", work, looks_ahead=self.preloads)
        m, n = round_up(params.tile_m, FRACTAL_ROWS), round_up(params.tile_n, FRACTAL_ROWS)
        self.l1a = phase.ring("L1 A", "a", "l1", (m, params.tile_k), params.stages)
        self.l1b = phase.ring("L1 B", "b", "l1", (params.tile_k, n), params.stages)
        self.l0a = phase.ring("L0A", "a", "l0a", (m, params.l0_k), params.l0_stages)
        self.l0b = phase.ring("L0B", "b", "l0b", (params.l0_k, n), params.l0_stages)
        self.l0c = phase.ring("L0C", "d", "l0c", (m, n), params.l0c_stages, dtype=problem.acc_dtype)
        flags = self.l0c.slot_bytes // _UNIT_FLAG_BYTES if params.unit_flag else 0
        self.l0c_full = Semaphore("L0C full", 0, "data", flags)
        self.l0c_free = Semaphore("L0C free", params.l0c_stages, "slot", flags)
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        params = self.params
        steps, ahead = ceil_div(tile.k, params.tile_k), params.stages - 1
        for step in range(int(self.preloads and not tile.first), min(ahead, steps)):
            self.load(tile, step, step)
        # Between two cuts, every step issues the same ops one K tile further on.
        wrap = steps - tile.variant
        special = (wrap - 1, wrap) if tile.k % params.tile_k else (wrap,)
        cuts = {0, 1, steps - ahead, steps - 1, steps, *special, *(step - ahead for step in special)}
        for first, stop in pairwise(sorted(cut for cut in cuts if 0 <= cut <= steps)):
            with tile.loop(stop - first, params.stages) as counter:
                if first + ahead < steps:
                    self.load(tile, counter + first + ahead, first + ahead)
                if stop == steps and tile.next:
                    self.load(tile, steps, 0, for_next_tile=True)
                self.multiply(tile, counter, first, stop == steps)
        tile.agent("scalar").store(
            "fixpipe", self.l0c[0], target=self.target, wait=[self.l0c_full], signal=[self.l0c_free]
        )

    def k_span(self, k: int, variant: int, step: int) -> tuple[int, int]:
        start = (step + variant) % ceil_div(k, self.params.tile_k) * self.params.tile_k
        return start, min(self.params.tile_k, k - start)

    def load(self, tile: Tile, use: Position, step: int, for_next_tile: bool = False) -> None:
        """Load K tile `step`, and one further for each further `use`."""
        shape = tile.next if for_next_tile and tile.next else tile
        start, depth = self.k_span(shape.k, shape.variant, step)
        k = (start if for_next_tile else (use - step) * self.params.tile_k + start, depth)
        for ring in (self.l1a, self.l1b):
            tile.agent("scalar").load(
                "mte2", ring[use], k=k, wait=[ring.free], signal=[ring.full], for_next_tile=for_next_tile
            )

    def multiply(self, tile: Tile, counter: Position, step: int, ends_tile: bool) -> None:
        params, problem, scalar = self.params, self.problem, tile.agent("scalar")
        start, depth = self.k_span(tile.k, tile.variant, step)
        fractal_k = int(FRACTAL_ROW_BYTES / problem.element_bytes)
        m = (0, min(self.l0c.shape[0], round_up(tile.m, fractal_k if problem.layout_a == "column" else 16)))
        n = (0, min(self.l0c.shape[1], round_up(tile.n, fractal_k if problem.layout_b == "row" else 16)))
        m, n = (0, round_up(m[1], FRACTAL_ROWS)), (0, round_up(n[1], FRACTAL_ROWS))
        slices_before = sum(
            ceil_div(size, params.l0_k) * count for size, count in self.k_tiles_before(tile, step)
        )
        slices = pieces(depth, params.l0_k)
        for number, (offset, size) in enumerate(slices):
            first, last = number == 0, number == len(slices) - 1
            use = counter * len(slices) + slices_before + number
            k = (counter * params.tile_k + start + offset, round_up(size, fractal_k))
            for l1, l0, corner in ((self.l1a, self.l0a, (0, offset)), (self.l1b, self.l0b, (offset, 0))):
                scalar.move(
                    "mte1",
                    l1[counter + step].at(*corner),
                    l0[use],
                    m=m,
                    n=n,
                    k=k,
                    wait=[l0.free, l1.full] if first else [l0.free],
                    signal=[l0.full, l1.free] if last else [l0.full],
                )
            begins = first and step == 0
            start_from: Literal["zero", "keep"] = "zero" if begins else "keep"
            scalar.mma(
                "cube",
                self.l0a[use],
                self.l0b[use],
                self.l0c[0],
                m=m,
                n=n,
                k=k,
                start=start_from,
                wait=[self.l0a.full, self.l0b.full, *([self.l0c_free] if begins else [])],
                signal=[self.l0b.free, self.l0a.free, *([self.l0c_full] if last and ends_tile else [])],
            )

    def k_tiles_before(self, tile: Tile, step: int) -> list[tuple[int, int]]:
        """(depth, count) of the K tiles that precede a step."""
        steps = ceil_div(tile.k, self.params.tile_k)
        passed_last = int(step >= steps - tile.variant)
        return [
            (self.params.tile_k, step - passed_last),
            (tile.k - (steps - 1) * self.params.tile_k, passed_last),
        ]
