"""The values of CATLASS's kernels."""

from typing import Annotated, Literal

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube.family import CubeParams
from simgemm.kernels.shared.choices import spelt
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size


class CatlassParams(CubeParams):
    swizzle: Size = Field(1, description="`o` of `GemmIdentityBlockSwizzle<o, d>`: tiles across a band.")
    swizzle_direction: int = Field(0, ge=0, le=1, description="`d`: bands of rows (0) or of columns (1).")
    unit_flag: bool = Field(
        description="Whether the store trails the last Mmad piece by piece. On by default where "
        "CATLASS allows it: with one L0C slot, and for int8 only on the 950."
    )
    preload: bool = Field(False, description="Whether the next tile's first load is issued early.")
    async_preload: bool = Field(
        False, description="Whether a block's K tiles are loaded as one stream, across tiles and groups."
    )
    shuffle_k: bool = Field(False, description="Whether block b starts at K tile b and wraps round.")
    stream_k: bool = Field(False, description="Whether the last wave's work is shared out along k.")
    single_core_split_k: bool = Field(
        False, description="Whether a block takes each K tile through all its tiles, adding into memory."
    )
    padding: Annotated[Literal["none", "a", "b", "both"], spelt(ab="both")] = Field(
        "none",
        description="The operands, `a`, `b` or `both`, that the vector cores first repack as fractals.",
    )

    @property
    def operand_stages(self) -> tuple[int, int]:
        """L1 slots for A and B in single-core split-K: one for the operand that a band's tiles share."""
        return (1, self.stages) if self.swizzle_direction else (self.stages, 1)


def is_950(arch: Arch) -> bool:
    """The blaze library runs on no earlier chip."""
    return "blaze-swat" in arch.kernels


def allows_unit_flag(problem: Problem, arch: Arch, l0c_stages: int) -> bool:
    return l0c_stages == 1 and (problem.dtype != "int8" or is_950(arch))
