"""When cuBLAS takes a product as a matrix times a few vectors, and how its grids cover the matrix."""

from typing import Any

from simgemm.kernels.shared.alignment import contiguous_axis
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div

NAME = "gemv"
_WIDTHS = (128, 64, 32, 16)
_LEAST_SHARE_OF_CORES = 0.6
_STEP_ELEMENTS, _LEAST_STEPS_OF_SPLIT = 4096, 8
_LEAST_SPLIT_DEPTH = 3500
_SHALLOW_COUNTS = (3, 7, 9)
"""Each count of vectors has a kernel of its own. A lone block of these takes twice as long over k."""


def long_axis(problem: Problem) -> str:
    return "n" if problem.n >= problem.m else "m"


def runs_along_k(problem: Problem) -> bool:
    """Of the matrix, which is the larger operand."""
    return contiguous_axis(problem, "b" if long_axis(problem) == "n" else "a") == "k"


def tiling(problem: Problem, cores: int) -> dict[str, Any]:
    (few, long), along_k = sorted((problem.m, problem.n)), runs_along_k(problem)
    if few > 1:
        most, width, depth, warps = (16, 8, 64, 4) if along_k else (7, 64, 16, 8)
        depth //= 2 if along_k and few in _SHALLOW_COUNTS else 1
        few, splits = ceil_div(few, ceil_div(few, most)), not along_k and long < cores * width * 0.9
    elif along_k:
        width, depth, warps, splits = 4, 512, 4, long < 2 * cores
    else:
        splits = problem.k >= 3.5 * long
        filling = (each for each in _WIDTHS if long >= each * cores * _LEAST_SHARE_OF_CORES)
        width, warps = max(next(filling, _WIDTHS[-1]), 32 * splits), 16
        depth = _STEP_ELEMENTS // width
    count = 1
    if splits and problem.k >= _LEAST_SPLIT_DEPTH:
        places = cores * 16 // warps
        count = max(1, min(places // ceil_div(long, width), problem.k // (_LEAST_STEPS_OF_SPLIT * depth)))
    m, n = (few, width) if long_axis(problem) == "n" else (width, few)
    return {"tile_m": m, "tile_n": n, "tile_k": depth, "warps": warps, "split_k": count}
