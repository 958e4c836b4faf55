"""How a block's threads, or its warps, share a tile."""

from typing import NamedTuple

from simgemm.arch import Arch
from simgemm.kernels.mthreads.two_stage.params import TwoStageParams
from simgemm.operators.gemm import Problem

SIMT_THREADS_ALONG = 16
MMA_DEPTH_BYTES = 32
_WARP_TILE_SIDE = 128


class Readers(NamedTuple):
    """The threads (SIMT) or warps that each read their own operands, for m x n x k of a tile at a time."""

    simt: bool
    number: int
    m: int
    n: int
    k: int


def is_simt(problem: Problem, arch: Arch) -> bool:
    return arch.pipes[arch.matrix_pipe(problem.dtype)].role == "vector"


def readers_of(problem: Problem, params: TwoStageParams, arch: Arch) -> Readers:
    simt = is_simt(problem, arch)
    m, n = (
        max(1, side // (SIMT_THREADS_ALONG if simt else max(1, side // _WARP_TILE_SIDE)))
        for side in (params.tile_m, params.tile_n)
    )
    k = 1 if simt else int(MMA_DEPTH_BYTES / problem.element_bytes)
    return Readers(simt, params.tile_m * params.tile_n // (m * n), m, n, k)
