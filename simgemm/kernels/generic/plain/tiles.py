"""Tilings of `simple` that suit a chip's matrix unit and fit its buffers."""

from collections.abc import Mapping
from math import sqrt
from typing import Any

import numpy as np

from simgemm.arch import Arch
from simgemm.engine.systolic import array_sides
from simgemm.kernels.shared.rough_tiles import rough_cycles
from simgemm.kernels.shared.space import covering
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div

_NAMES = ("tile_m", "tile_n", "tile_k", "stages")
_USUAL_UNIT = 16
_UNITS_IN_A_SIDE = sorted({factor << shift for factor in (1, 3) for shift in range(9)})
_UNITS_IN_DEPTH = [1 << shift for shift in range(8)]
_SMALL_SIDES = (1, 2, 4, 8)
"""For buffers that hold no tile of whole units."""
STAGES = (2, 3, 4, 6, 8)


def ranked_tilings(
    problem: Problem, arch: Arch, given: Mapping[str, Any], count: int
) -> list[dict[str, int]]:
    """The `count` likeliest output tiles that fit, each with its likeliest depth and stages."""
    for small in ((), _SMALL_SIDES):
        choices = {f"tile_{axis}": _sizes(problem, arch, axis, small) for axis in "mnk"} | {"stages": STAGES}
        lists = [[given[name]] if name in given else choices[name] for name in _NAMES]
        tilings = np.array(np.meshgrid(*lists, indexing="ij"), float).reshape(len(_NAMES), -1)
        if (tilings := tilings[:, _is_legal(problem, arch, *tilings)]).size:
            break
    best: dict[tuple[float, float], dict[str, int]] = {}
    for at in np.argsort(rough_cycles(problem, arch, *tilings), kind="stable"):
        if len(best) == count:
            break
        if (tile := (tilings[0, at], tilings[1, at])) not in best:
            best[tile] = dict(zip(_NAMES, map(int, tilings[:, at]), strict=True))
    return list(best.values())


def band_height(arch: Arch, tile_m: int, tile_n: int) -> int:
    """The rows of tiles at which the cores share the most operands in a cache, if there is one."""
    caches = [level.shared_by_cores or arch.cores for level in arch.memory.values() if level.capacity_bytes]
    return max(1, round(sqrt(max(caches, default=0) * tile_n / tile_m)))


def _sizes(problem: Problem, arch: Arch, axis: str, small: tuple[int, ...]) -> list[int]:
    unit = array_sides(arch.pipes[arch.matrix_pipe(problem.dtype)]).get(axis, _USUAL_UNIT)
    if axis == "k":
        sizes = {*small, _USUAL_UNIT, *(unit * units for units in _UNITS_IN_DEPTH)}
        return covering(sizes, ceil_div(problem.k, problem.split_k))
    sizes = {*small, _USUAL_UNIT, *(unit * units for units in _UNITS_IN_A_SIDE)}
    return covering(sizes, getattr(problem, axis))


def _is_legal(problem: Problem, arch: Arch, m: Any, n: Any, k: Any, stages: Any) -> Any:
    first, *_, last = [buffer.capacity_bytes for buffer in arch.buffers.values()] * 2
    operands = (m * FORMATS[problem.dtype].bytes + n * FORMATS[problem.dtype_b].bytes) * k * stages
    sums = m * n * FORMATS[problem.acc_dtype].bytes
    fits = operands + sums <= first if len(arch.buffers) == 1 else (operands <= first) & (sums <= last)
    return fits & (np.ceil(problem.k / k) >= problem.split_k)
