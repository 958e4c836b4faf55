"""The warp-specialised kernels of CUTLASS's library for sm90, by the names that its profiler gives them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar

from simgemm.arch import Arch
from simgemm.kernels.nvidia.cutlass.rules import FP8, Build
from simgemm.kernels.nvidia.specialized import tiling
from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.params import NAME, SpecializedParams
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError
from simgemm.vendors.profiler.flags import CUTLASS_ARGUMENTS, Options
from simgemm.vendors.profiler.library import LAYOUTS, Operation, Profiler
from simgemm.vendors.profiler.operands import VOID, vendor_type

CUTLASS = Profiler("CUTLASS (simulated)", CUTLASS_ARGUMENTS, ("cuBLAS", "cuDNN"))
_MOST_SHAPES = 64
_CLUSTERS = ((2, 1), (1, 2))
_TILES = {2: ((128, 128), (128, 256), (256, 128)), 1: ((128, 128),), 4: ((128, 128),)}
"""By the bytes of an input. Each is 128 bytes deep."""
_OUTPUTS = {
    **{dtype: ((dtype, dtype), (VOID, dtype), ("f32", "f32"), (VOID, "f32")) for dtype in ("f16", "bf16")},
    **dict.fromkeys(FP8, (("bf16", "bf16"), ("f16", "f16"), ("f32", "f32"))),
    "int8": (("int32", "int32"), (VOID, "int32")),
    "tf32": (("f32", "f32"),),
}
_PROMOTED_K = 128


@dataclass(frozen=True)
class HopperOperation(Operation):
    profiler: ClassVar[Profiler] = CUTLASS
    cluster: tuple[int, int]
    schedule: str
    epilogue: str
    promotes: bool

    @cached_property
    def name(self) -> str:
        types = (self.dtype, self.dtype, self.accumulator, self.c_dtype, self.out_dtype)
        parts = [
            "cutlass3x_sm90_tensorop_gemm",
            *map(vendor_type, types),
            "{}x{}x{}_{}x{}x1_0".format(*self.tile, *self.cluster),
            self.layout_letters,
            f"align{self.alignment}",
            *["cpasync"] * self._copies_by_threads,
            f"warpspecialized_{self.schedule.replace('-', '')}",
            *["fp8_fastaccum"] * (self.dtype in FP8 and not self.promotes),
            "epi_tma" if self.epilogue == "staged" else "epi_nosmem",
        ]
        return "_".join(parts)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """CUTLASS 3 also names the instruction."""
        core = "{}{}x{}x{}gemm".format("i" if self.dtype == "int8" else "s", *self.instruction)
        return self.name, self.name.replace("gemm", core, 1)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | {"cluster_m": self.cluster[0], "cluster_n": self.cluster[1]}

    @property
    def _copies_by_threads(self) -> bool:
        return self.alignment * FORMATS[self.dtype].bytes < 16

    @property
    def _own_values(self) -> dict[str, Any]:
        return {
            "stages": self.stages,
            "cluster_m": self.cluster[0],
            "cluster_n": self.cluster[1],
            "schedule": self.schedule,
            "consumers": 2,
            "swap_ab": False,
            "tile_order": "cutlass",
            "loads": "threads" if self._copies_by_threads else "dma",
            "epilogue": self.epilogue,
        }

    def case_values(self, problem: dict[str, Any]) -> dict[str, Any]:
        problem = dict(problem)
        if problem.pop("split_k_slices") > 1:
            raise SimgemmError("Only CUTLASS's stream-K kernels split k on sm90, and they are not modelled.")
        sizes = {"A": "k" if self.layouts[0] == "row" else "m", "B": "n" if self.layouts[1] == "row" else "k"}
        for operand, axis in sizes.items():
            if problem[axis] % self.alignment:
                raise SimgemmError(f"{operand} needs {axis} in multiples of {self.alignment} in this kernel.")
        promotion = {"promote_k": max(_PROMOTED_K, self.tile[2])} if self.promotes else {}
        return problem | self.operand_values | self._own_values | promotion | {"kernel": NAME}

    def fitted(self, arch: Arch) -> "HopperOperation | None":
        """With as many stages as fit, or None if CUTLASS cannot build it or its sums spill."""
        values: dict[str, Any] = {
            "m": 1,
            "n": 1,
            "k": 1,
            "beta": float(self.c_dtype != VOID),
        } | self.operand_values
        tile = dict(zip(("tile_m", "tile_n", "tile_k"), values.pop("tile"), strict=True))
        problem = Problem.model_validate(values | ({"promote_k": _PROMOTED_K} if self.promotes else {}))
        params = SpecializedParams.model_construct(**self._own_values | tile)
        chip, build = Chip(problem, arch), Build(problem, params)
        share = chip.instructions.share(*self.tile[:2], params.groups_on_a_tile(), False)
        stages = min(build.most_stages(), tiling.stages_that_fit(chip, self._own_values | tile))
        # The problem's pitches are not known yet, so the rules for copies by threads cannot be asked.
        objections = Build(problem, params.model_copy(update={"loads": "dma"})).objections_to_tile()
        if not share or stages < 2 or any(objections):
            return None
        if tiling.accumulator_bytes_of_group(chip, share, "") > chip.count("accumulator_bytes_of_group"):
            return None
        instruction = (share.instruction_m, share.instruction_n, chip.instruction_k(self.tile[2]))
        return replace(self, stages=stages, instruction=instruction)


def hopper_library(arch: Arch, options: Options) -> list[Operation]:
    """The usual kernels, and those of any other tile or cluster that the command line names."""
    fitted = (each.fitted(arch) for dtype in _OUTPUTS for each in _kernels(dtype, options))
    return [operation for operation in fitted if operation]


def _kernels(dtype: str, options: Options) -> Iterator[HopperOperation]:
    size = FORMATS[dtype].bits // 8
    tiles, clusters = _shapes(size, options)
    promotions = (True, False) if dtype in FP8 else (False,)
    for (c, d), layouts in product(_OUTPUTS[dtype], LAYOUTS if size == 2 else [("row", "column")]):
        plain = HopperOperation(
            *(90, "tensorop", dtype, layouts, c, d, (128, 128, 128 // size), 2, (1, 1, 1), 16 // size),
            *((1, 1), "cooperative", "direct", False),
        )
        for tile, cluster, schedule, epilogue, promotes in product(
            tiles, clusters, ("cooperative", "ping-pong"), ("staged", "direct"), promotions
        ):
            if c == "f32" and epilogue == "staged" and tile[0] * tile[1] > 128 * 128:
                continue  # The library leaves these out, for want of shared memory.
            yield replace(
                plain, tile=tile, cluster=cluster, schedule=schedule, epilogue=epilogue, promotes=promotes
            )
        if c != VOID and dtype not in FP8:
            yield from (replace(plain, alignment=copy_bytes // size) for copy_bytes in (8, 4))


def _shapes(element_bytes: int, options: Options) -> tuple[list[Any], list[Any]]:
    tiles = [(m, n, 128 // element_bytes) for m, n in _TILES[element_bytes]]
    clusters: list[tuple[int, ...]] = list(_CLUSTERS)
    for found in re.finditer(r"(?<!\d)(\d{1,3})x(\d{1,3})x(\d{1,3})(?![\dg])", " ".join(options.kernels)):
        m, n, k = map(int, found.groups())
        if m and n and k == 1:
            clusters.append((m, n))
        elif m and n and k:
            tiles.append((m, n, k))

    def with_asked(usual: list[Any], name: str) -> list[Any]:
        axes = [options.space.get(f"{name}_{axis}") for axis in "mnk"]
        shapes: dict[Any, None] = {}
        for shape in usual:
            for each in product(*(asked or [side] for asked, side in zip(axes, shape, strict=False))):
                shapes[each] = None
                if len(shapes) > _MOST_SHAPES:
                    raise SimgemmError(
                        f"The --{name} flags make more than the limit of {_MOST_SHAPES} shapes."
                    )
        return list(shapes)

    return with_asked(tiles, "cta"), with_asked(clusters, "cluster")
