"""A rough time of many tilings at once, from any chip's numbers. It only picks those that are worth a run."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from simgemm.arch import Arch, Pipe
from simgemm.engine.systolic import array_sides, array_time
from simgemm.numerics.formats import FORMATS, Array
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div

_Side = tuple[Array, int]
"""A tile's extent, and its matrix's."""
_NORM = 8
"""The lesser of a step's costs never hide completely behind the greatest."""


def rough_cycles(problem: Problem, arch: Arch, m: Array, n: Array, k: Any, stages: Any) -> Array:
    """Waves of tiles that each load, multiply and store, with loads up to `stages` ahead."""
    depth = ceil_div(problem.k, problem.split_k)
    m, n, k = np.minimum(m, problem.m), np.minimum(n, problem.n), np.minimum(k, depth)
    rows, columns = np.ceil(problem.m / m), np.ceil(problem.n / n)
    tiles = rows * columns * float(problem.batch * problem.split_k)
    busy = np.minimum(tiles, arch.cores)
    matrix, load, store = (
        arch.pipes[name]
        for name in (arch.matrix_pipe(problem.dtype), arch.pipe_for("load"), arch.pipe_for("store"))
    )
    rate = matrix.macs_per_cycle[problem.dtype]
    multiplying = array_time(matrix, rate, m, n, k).hold_cycles if array_sides(matrix) else m * n * k / rate
    multiplying = (multiplying + matrix.overhead_cycles) * np.minimum(busy, matrix.shared_by_cores)

    loaded, stored = (m + n) * k * problem.element_bytes, m * n * FORMATS[problem.out_dtype].bytes
    along_m, along_n, along_k = (m, problem.m), (n, problem.n), (k, problem.k)
    a = _runs(problem.layout_a, along_m, along_k, problem.element_bytes)
    b = _runs(problem.layout_b, along_k, along_n, problem.element_bytes)
    loading = _copying(load, *a) + _copying(load, *b)
    storing = _copying(store, *_runs(problem.layout_c, along_m, along_n, FORMATS[problem.out_dtype].bytes))
    latency, passing = load.latency_cycles, loaded
    for level in arch.memory.values():
        sharers = np.minimum(busy, level.shared_by_cores or arch.cores)
        share = level.rate_bytes_per_cycle(arch.clock_mhz) / sharers
        in_lines = sum(runs * np.ceil(size / level.line_bytes) * level.line_bytes for runs, size in (a, b))
        unmerged = 1 - level.merge_share * (1 - np.minimum(sharers, level.merge_cores) ** -0.5)
        loading = np.maximum(loading, np.minimum(passing / loaded, unmerged) * in_lines / share)
        storing = np.maximum(storing, stored / share)
        latency += level.latency_cycles
        if level.capacity_bytes:
            # The cores that share a cache work on a square of tiles, and fetch each operand once.
            down = np.clip(np.sqrt(sharers * n / m), np.maximum(sharers / columns, 1), None)
            down = np.minimum(down, np.minimum(rows, sharers))
            passing = np.minimum(passing, (m * down / sharers + n / down) * k * problem.element_bytes)
    round_trip = (loading + latency + multiplying + matrix.latency_cycles) / stages
    step = (multiplying**_NORM + loading**_NORM + round_trip**_NORM) ** (1 / _NORM)
    tile = (np.ceil(depth / k) - 1) * step + loading + multiplying + 2 * latency + storing
    return np.asarray(np.ceil(tiles / arch.cores) * tile)


def _runs(layout: str, rows: _Side, columns: _Side, element_bytes: float) -> tuple[Array, Array]:
    """The count of a copy's contiguous pieces, and the bytes of each. Whole rows follow one another."""
    (runs, _), (length, whole) = (columns, rows) if layout == "column" else (rows, columns)
    return np.where(length < whole, runs, 1), np.where(length < whole, length, runs * length) * element_bytes


def _copying(pipe: Pipe, runs: Array, run_bytes: Array) -> Array:
    lines = np.ceil(run_bytes / pipe.line_bytes)
    streaming = np.maximum(run_bytes / (pipe.bytes_per_cycle or np.inf), lines * pipe.cycles_per_line)
    return np.asarray(pipe.overhead_cycles + runs * (streaming + pipe.cycles_per_run))


def likeliest_tiles(
    problem: Problem, arch: Arch, tilings: Iterable[Mapping[str, Any]], count: int, depth: int, stages: int
) -> list[dict[str, Any]]:
    """Of the output tiles among these tilings, the `count` with the least rough time."""
    tiles = list(dict.fromkeys((each["tile_m"], each["tile_n"]) for each in tilings))
    m, n = np.array(tiles, float).reshape(-1, 2).T
    order = np.argsort(rough_cycles(problem, arch, m, n, depth, stages), kind="stable")
    return [{"tile_m": tiles[at][0], "tile_n": tiles[at][1]} for at in order[:count]]
