"""The kernels of MUTLASS's library, by the names and arguments that its profiler gives them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple

from simgemm.arch import Arch
from simgemm.kernels.mthreads.two_stage.params import NAME as TWO_STAGE
from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError
from simgemm.vendors.profiler.flags import ARGUMENTS
from simgemm.vendors.profiler.operands import VOID, Operand, vendor_type

LAYOUTS = tuple(product(("row", "column"), repeat=2))
_SIMT_TILES = ((128, 32, 4), (128, 64, 4), (128, 128, 4), (128, 64, 8), (128, 128, 8))
_MP22_TILES = ((128, 32), (128, 64), (128, 128), (256, 128), (256, 256))
# m, n, bytes of k, stages
_MP31_TILES = ((128, 64, 128, 3), (128, 128, 128, 5), (256, 128, 64, 4), (256, 256, 64, 5), (384, 256, 64, 4))
_MP31_FP8_TILES = (
    (256, 128, 64, 4),
    (256, 256, 64, 3),
    (128, 256, 128, 4),
    (128, 128, 64, 4),
    (64, 128, 64, 4),
)
_NOT_SPECIALIZED = (384, 256)
# The types of C and D that each input type is built with.
_MP22_OUTPUTS = {"tf32": ("f32",), "f16": ("f16", "f32"), "bf16": ("bf16", "f32"), "int8": ("int32",)}
_MP31_OUTPUTS = {
    "f16": ((VOID, "f32"), ("f16", "f16")),
    "tf32": (("f32", "f32"),),
    "int8": (("int32", "int32"),),
    "e4m3": ((VOID, "f32"), ("f16", "f16")),
    "e5m2": ((VOID, "f32"),),
}


class Profiler(NamedTuple):
    provider: str
    arguments: tuple[str, ...]
    verifiers: tuple[str, ...]


MUTLASS = Profiler("MUTLASS (simulated)", ARGUMENTS, ("muBLAS", "muDNN"))


@dataclass(frozen=True)
class Operation:
    profiler: ClassVar[Profiler] = MUTLASS
    capability: int
    op_class: str
    dtype: str
    layouts: tuple[str, ...]
    c_dtype: str
    out_dtype: str
    tile: tuple[int, int, int]
    stages: int
    instruction: tuple[int, int, int]
    alignment: int

    @property
    def accumulator(self) -> str:
        return "int32" if self.dtype == "int8" else "f32"

    @property
    def layout_letters(self) -> str:
        return "".join("t" if layout == "row" else "n" for layout in self.layouts) + "n"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What `--kernels` may match."""
        return (self.name,)

    @cached_property
    def name(self) -> str:
        shape = "x".join(map(str, self.instruction)) if self.op_class == "tensorop" else ""
        types = (self.dtype, self.dtype, self.accumulator, self.c_dtype, self.out_dtype)
        parts = [
            f"mutlass_mp{self.capability}_{self.op_class}",
            f"{'i' if self.dtype == 'int8' else 's'}{shape}gemm",
            *map(vendor_type, types),
            "x".join(map(str, self.tile)),
            *([str(self.stages)] if self.capability == 31 else []),
            self.layout_letters,
            f"align{self.alignment}",
        ]
        if self.capability == 31:
            parts += ["tme" if self.tile[:2] == _NOT_SPECIALIZED else "tmews", "epi_nosmem"]
        return "_".join(parts)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The profiler's arguments that the kernel fixes."""
        return {
            "gemm_kind": "universal",
            "A": Operand(self.dtype, self.layouts[0]),
            "B": Operand(self.dtype, self.layouts[1]),
            "C": Operand(self.c_dtype, "column"),
            "D": Operand(self.out_dtype, "column"),
            "op_class": self.op_class,
            "accum": vendor_type(self.accumulator),
            **{f"cta_{axis}": size for axis, size in zip("mnk", self.tile, strict=True)},
            **{f"cluster_{axis}": 1 for axis in "mnk"},
            "stages": self.stages,
            **{f"inst_{axis}": size for axis, size in zip("mnk", self.instruction, strict=True)},
            "min_cc": self.capability,
            "max_cc": 1024 if self.op_class == "simt" else self.capability,
        }

    @property
    def operand_values(self) -> dict[str, Any]:
        return {
            "dtype": self.dtype,
            "out_dtype": self.out_dtype,
            "layout_a": self.layouts[0],
            "layout_b": self.layouts[1],
            "layout_c": "column",
            "tile": self.tile,
        }

    def case_values(self, problem: dict[str, Any]) -> dict[str, Any]:
        values = problem | self.operand_values | {"stages": self.stages}
        if self.capability == 22:
            return values | {"kernel": TWO_STAGE, "alignment": self.alignment}
        return values | {"kernel": "warp-specialized", "persistent": self.tile[:2] != _NOT_SPECIALIZED}


def mutlass_library(arch: Arch) -> list[Operation]:
    capability = arch.kernels.get(TWO_STAGE, {}).get("compute_capability")
    if capability not in (22, 31):
        raise SimgemmError(
            f"--arch={arch.name} has no MUTLASS or CUTLASS library. Accepted: mtt-s4000, mtt-s5000, "
            "h100-sxm, h200-sxm, or a .toml file that extends one of them."
        )
    simt = (
        Operation(22, "simt", "f32", layouts, "f32", "f32", tile, 2, (1, 1, 1), 2)
        for layouts, tile in product(LAYOUTS, _SIMT_TILES)
    )
    return [*simt, *(_mp22_tensor() if capability == 22 else _mp31_tensor(arch))]


def _mp22_tensor() -> Iterator[Operation]:
    for dtype, outputs in _MP22_OUTPUTS.items():
        size = FORMATS[dtype].bits // 8
        for output, layouts, (m, n) in product(outputs, LAYOUTS, _MP22_TILES):
            tile, instruction = (m, n, 64 // size), (32, 32, 32 // size)
            yield Operation(22, "tensorop", dtype, layouts, output, output, tile, 2, instruction, 16 // size)


def _mp31_tensor(arch: Arch) -> Iterator[Operation]:
    for dtype, outputs in _MP31_OUTPUTS.items():
        size = FORMATS[dtype].bits // 8
        chip = Chip(
            Problem.model_validate({"m": 1, "n": 1, "k": 1, "dtype": dtype, "layout_b": "column"}), arch
        )
        tiles = _MP31_FP8_TILES if dtype in ("e4m3", "e5m2") else _MP31_TILES
        layouts = [("row", "column")] if dtype == "tf32" else LAYOUTS
        for (c, d), layout, (m, n, k_bytes, stages) in product(outputs, layouts, tiles):
            if sides := chip.instructions.largest_dividing(m, n):
                k = k_bytes // size
                instruction = (*sides, chip.instruction_k(k))
                yield Operation(
                    31, "tensorop", dtype, layout, c, d, (m, n, k), stages, instruction, 4 // size
                )
