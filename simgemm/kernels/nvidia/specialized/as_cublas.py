"""What a case that names no kernel, or no tile, takes from cuBLAS's choice."""

from collections.abc import Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.nvidia.cublas.choice import cublas_choice, cublas_tiling, picks_gemv
from simgemm.kernels.nvidia.specialized import tiling
from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.params import NAME, Choices
from simgemm.kernels.nvidia.threaded import tilings as multistage
from simgemm.kernels.nvidia.threaded import vectors
from simgemm.kernels.shared.alignment import access_bytes
from simgemm.operators.gemm import Problem

_TILE = {"tile_m", "tile_n", "tile_k"}


def kernel_for(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> str:
    if not (given or problem.is_strided) and picks_gemv(problem, arch):
        return vectors.NAME
    return multistage.NAME if _falls_back(problem, arch, given) else NAME


def _falls_back(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> bool:
    """Whether the case goes to `multistage`. One with a tile stays, if DMA can copy its operands."""
    if (
        multistage.NAME not in arch.kernels
        or problem.is_strided
        or given.keys() - {*_TILE, "stages"}
        or given.get("stages") == "auto"
    ):
        return False
    if problem.dtype in ("f32", "f64") and problem.op == "gemm":
        return True
    if cublas_choice(problem, arch).get("kernel") != multistage.NAME:
        return False
    if not given.keys() & _TILE:
        return True
    is_misaligned = access_bytes(problem) < arch.kernel_cost(NAME, "dma_align_bytes")
    return is_misaligned and multistage.fits(problem, arch, multistage.ranked(problem, arch, given)[0])


def cublas_values(chip: Chip, values: Choices, given: Mapping[str, Any]) -> Choices:
    """Its tiling and split, if they suit the given values and the chip, which a user may have changed."""
    if values["loads"] != "dma" or values.get("stream_k") or not values.get("persistent", True):
        return {}
    if not (chosen := cublas_tiling(chip.problem, chip.arch, NAME, given)):
        return {}
    both = values | chosen
    _, consumers, _, share = tiling.groups_for(chip, both["tile_m"], both["tile_n"], both)
    fitting, stages = tiling.stages_that_fit(chip, both), given.get("stages")
    is_legal = (
        share is not None
        and consumers == 2
        and tiling.accumulator_bytes_of_group(chip, share, both["scaling_order"])
        <= min(chip.count("accumulator_bytes_of_group"), chip.arch.capacity_bytes("registers") // consumers)
        and fitting >= (stages if isinstance(stages, int) else 2)
        and both["cluster_m"] * both["cluster_n"] in chip.cluster_sizes()
        and (chip.problem.promote_k or both["tile_k"]) % both["tile_k"] == 0
        and (chosen["split_k"] == 1 or chosen["split_k"] * (chip.problem.promote_k or 1) <= chip.problem.k)
        and not any(both[f"tile_{axis}"] % _scale_group(chip.problem, axis) for axis in "mn")
    )
    if "stages" in chosen:
        chosen["stages"] = stages or min(chosen["stages"], fitting)
    return chosen if is_legal else {}


def _scale_group(problem: Problem, axis: str) -> int:
    group: int = getattr(problem, f"scale_group_{axis}") or 1
    return group if group < getattr(problem, axis) else 1
