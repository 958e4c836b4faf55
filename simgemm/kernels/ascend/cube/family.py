"""The values and rules that hold for every kernel on a cube core."""

from typing import ClassVar, TypeVar

from pydantic import Field

from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.kernel import Kernel
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROW_BYTES, FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size, Values
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up

ACCUMULATOR_BYTES = 4
MAX_BLOCKS = 65535
_MX_K_STEP = 64
_MAX_MMAD_EXTENT = 4095


class CubeParams(Values):
    tile_m: Size = Field(description="m of the L1 tile.")
    tile_n: Size = Field(description="n of the L1 tile.")
    tile_k: Size = Field(description="k of the L1 tile.")
    l0_m: Size = Field(description="m of the L0 tile, which must equal `tile_m`.")
    l0_n: Size = Field(description="n of the L0 tile, which must equal `tile_n`.")
    l0_k: Size = Field(description="k of the L0 tile.")
    stages: Size = Field(2, le=16, description="L1 slots for A and for B.")
    l0_stages: Size = Field(2, le=16, description="L0A and L0B slots.")
    l0c_stages: Size = Field(1, le=16, description="L0C slots.")
    blocks: Size = Field(le=MAX_BLOCKS, description="Blocks launched. More than the cores run in waves.")
    step_ka: Size | None = Field(None, exclude=True, description="Gives `tile_k` as a multiple of `l0_k`.")


ParamsT = TypeVar("ParamsT", bound=CubeParams)


class CubeKernel(Kernel[ParamsT]):
    """A kernel whose operands go from global memory through L1 and L0 to the cube."""

    portable = False
    operand_layouts: ClassVar[tuple[str, ...]] = ("row", "column", "fractal-nz", "fractal-zn")
    loads_scales: ClassVar[bool] = False

    def check(self) -> None:
        problem, params = self.problem, self.params
        if FORMATS[problem.dtype].block and not self.loads_scales:
            raise SimgemmError(f"{self.name} loads no scales. Use the kernel pto-gemm for {problem.dtype}.")
        integers = FORMATS[problem.dtype].is_integer
        accepted = {
            "acc_dtype": ("int32",) if integers else ("f32",),
            "out_dtype": ("int32",) if integers else ("f16", "bf16", "f32"),
            "layout_a": self.operand_layouts,
            "layout_b": self.operand_layouts,
            "layout_c": ("row",),
        }
        for name, choices in accepted.items():
            if (value := getattr(problem, name)) not in choices:
                raise SimgemmError(
                    f"{self.name} cannot run {name} = {value}. Accepted: {', '.join(choices)}."
                )
        if (params.l0_m, params.l0_n) != (params.tile_m, params.tile_n):
            raise SimgemmError(
                f"{self.name} needs the L0 tile's m and n ({params.l0_m} x {params.l0_n}) to equal the L1 "
                f"tile's ({params.tile_m} x {params.tile_n}). Give one pair, and the other follows."
            )
        self.check_steps("tile_k", "stepKa", params.step_ka)
        if params.l0_k > params.tile_k:
            raise SimgemmError(f"l0_k = {params.l0_k} must be at most tile_k = {params.tile_k}.")
        for name in ("l0_m", "l0_n", "l0_k"):
            if (size := getattr(params, name)) > _MAX_MMAD_EXTENT:
                raise SimgemmError(f"{name} = {size} is more than the {_MAX_MMAD_EXTENT} that Mmad takes.")
        step = k_step(problem)
        check_multiples(params, f"the cube takes {problem.dtype} in such steps of k", l0_k=step, tile_k=step)

    def check_steps(self, name: str, vendor_name: str, steps: int | None) -> None:
        depth, l0_k = getattr(self.params, name), self.params.l0_k
        if steps is not None and depth != steps * l0_k:
            raise SimgemmError(
                f"{name} = {depth} and {vendor_name} = {steps} conflict: {name} is baseK x {vendor_name}, "
                f"which is {l0_k} x {steps} = {l0_k * steps}."
            )


def fractal_width(problem: Problem) -> int:
    """C0: the elements in one row of a fractal."""
    return int(FRACTAL_ROW_BYTES / problem.element_bytes)


def k_step(problem: Problem) -> int:
    """What Mmad pads k to."""
    return _MX_K_STEP if FORMATS[problem.dtype].block else fractal_width(problem)


def padded(size: int) -> int:
    return round_up(size, FRACTAL_ROWS)
