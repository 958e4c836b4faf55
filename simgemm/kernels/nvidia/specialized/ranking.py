"""A quick choice of the tile, from rough costs. Times come from the engine."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.params import NAME, Choices
from simgemm.kernels.nvidia.specialized.tiling import accumulator_bytes_of_group, groups_for, stages_that_fit
from simgemm.kernels.shared.alignment import access_bytes
from simgemm.kernels.shared.dequantizing import holds_groups_of_scales
from simgemm.kernels.shared.space import covering
from simgemm.numerics.formats import FORMATS, Array
from simgemm.operators.grouped import LIST_OF_AXIS, Grouped

_LONGEST_SIDE = 384
_CLUSTERS = ((1, 1), (1, 2), (2, 1), (1, 4), (4, 1))
_SHORTLIST = 24
# What accumulators take in the largest tiles of cuBLAS.
_REGISTER_SHARE = 0.69

_Facts = tuple[int, int, int, int, bool, bool]
"""Of a legal tile: its m and n, its instruction's, and whether one group works alone, or two ping-pong."""


def ranked_tilings(
    chip: Chip, values: Mapping[str, Any], keeps: Callable[[int, int], bool] | None = None
) -> list[Choices]:
    """Legal tiles with their clusters, the most promising first: by waves times a rough cost of one tile."""
    legal = [facts for facts in _legal_tiles(chip, values) if keeps is None or keeps(*facts[:2])]
    if not legal:
        return []
    tiles = np.array(legal).T
    tiles = tiles[
        :, np.argsort(_rough_cycles(chip, values, tiles, [(1, 1)])[:, 0], kind="stable")[:_SHORTLIST]
    ]
    sizes = chip.cluster_sizes() if values["loads"] == "dma" else [1]
    clusters = [cluster for cluster in _CLUSTERS if cluster[0] * cluster[1] in sizes]
    if "cluster_m" in values or "cluster_n" in values:
        clusters = [(values.get("cluster_m", 1), values.get("cluster_n", 1))]
    pairs = list(product(tiles[:2].T.tolist(), clusters))
    ranked = map(
        pairs.__getitem__, np.argsort(_rough_cycles(chip, values, tiles, clusters), axis=None, kind="stable")
    )
    return [
        {"tile_m": m, "tile_n": n, "cluster_m": down, "cluster_n": across}
        for (m, n), (down, across) in ranked
    ]


def _legal_tiles(chip: Chip, values: Mapping[str, Any]) -> Iterator[_Facts]:
    problem, widths = chip.problem, chip.instructions.widths
    tallest = widths[0][0]
    tall = {rows for rows, _ in widths} | set(range(tallest, _LONGEST_SIDE + 1, tallest))
    sides = tall | {width for _, each in widths for width in each}
    choices = []
    for axis in "mn":
        usable = [side for side in sides if holds_groups_of_scales(problem, axis, side)]
        enough = {
            *covering(usable, getattr(problem, axis)),
            *covering(tall & {*usable}, getattr(problem, axis)),
        }
        enough |= {64} & {*usable}
        choices.append([values[f"tile_{axis}"]] if f"tile_{axis}" in values else sorted(enough))
    known = _tiles_met(
        tuple(chip.arch.kernels[NAME].items()),
        (chip.smem_bytes, chip.arch.capacity_bytes("registers"), chip.instructions),
        tuple(problem.model_dump(exclude={"m", "n", "k", "batch", *LIST_OF_AXIS.values()}).values()),
        tuple(values.items()),
    )
    for tile in product(*choices):
        if tile[0] in tall or tile[1] in tall or "tile_m" in values or "tile_n" in values:
            if tile not in known:
                known[tile] = _facts_if_legal(chip, values, *tile)
            if facts := known[tile]:
                yield facts


@lru_cache(maxsize=64)
def _tiles_met(*all_that_matters: object) -> dict[tuple[int, ...], _Facts | None]:
    """Whether a tile is legal does not depend on the problem's size."""
    return {}


def _facts_if_legal(chip: Chip, values: Mapping[str, Any], m: int, n: int) -> _Facts | None:
    stages = values["stages"] if isinstance(values.get("stages"), int) else 3 - chip.count("takes_turns")
    schedule, consumers, _, share = groups_for(chip, m, n, values)
    if not share or stages_that_fit(chip, {**values, "tile_m": m, "tile_n": n}) < stages:
        return None
    held = accumulator_bytes_of_group(chip, share, values["scaling_order"])
    most_bytes = chip.arch.capacity_bytes("registers") * _REGISTER_SHARE
    if held > chip.count("accumulator_bytes_of_group") or held * consumers > most_bytes:
        return None
    alone = schedule == "in-turn" and consumers == 1
    return m, n, share.instruction_m, share.instruction_n, alone, schedule == "ping-pong"


def _rough_cycles(
    chip: Chip, values: Mapping[str, Any], tiles: Array, clusters: list[tuple[int, int]]
) -> Array:
    """tiles x clusters"""
    m, n, instruction_m, instruction_n, alone, ping_pong = tiles[:, :, None].astype(float)
    (down, across), problem, arch, k = np.array(clusters).T, chip.problem, chip.arch, values["tile_k"]
    matrix, load, store = (
        arch.pipes[name]
        for name in (arch.matrix_pipe(problem.dtype), arch.pipe_for("load"), arch.pipe_for("store"))
    )
    nearest = next(level for level in arch.memory.values() if not level.shared_by_cores or level.gb_per_s)
    rows, columns = np.ceil(problem.m / m), np.ceil(problem.n / n)
    blocks = (
        np.ceil(rows / down) * down * np.ceil(columns / across) * across * problem.batch * problem.split_k
    )
    depth = problem.k
    if isinstance(problem, Grouped) and problem.axis == "m":
        lengths, counts = np.unique(problem.lengths, return_counts=True)
        rows = np.ceil(lengths[-1] / m)
        blocks = np.ceil(lengths / (m * down)[..., None]) @ counts * down * np.ceil(columns / across) * across
    elif isinstance(problem, Grouped):
        blocks, depth = blocks * problem.matrices, problem.k // problem.matrices + 1
    cores = np.array([max(1, chip.usable_cores(size)) for size in (down * across).tolist()])
    waves, depth_bytes = np.ceil(blocks / cores), k * problem.element_bytes
    multiply = m * n * k / matrix.macs_per_cycle[problem.dtype]
    if matrix.operand_bytes_per_cycle:
        read = m * n * (1 / instruction_m + 1 / instruction_n) * depth_bytes
        multiply = np.maximum(multiply, read / matrix.operand_bytes_per_cycle)
    multiply = multiply + alone * (matrix.latency_cycles + chip.cost("step_cycles"))
    if problem.widens_b:
        vector = arch.pipes[arch.pipe_for("vector")]
        multiply = np.maximum(multiply, n * k * chip.cost("widen_passes") / (vector.elements_per_cycle or 1))
    n_as_a = n * FORMATS[problem.dtype_b].bytes / problem.element_bytes
    fetched = (
        (m / np.minimum(across, columns) + n_as_a / np.minimum(down, rows))
        * depth_bytes
        * np.minimum(blocks, cores)
    )
    fetch = fetched / nearest.rate_bytes_per_cycle(arch.clock_mhz)
    fill = (m + n_as_a) * depth_bytes / (load.bytes_per_cycle or 1)
    if values["loads"] == "threads":
        fill = np.maximum(
            fill, (m + n) * depth_bytes / access_bytes(problem) / 32 * chip.cost("warp_copy_cycles")
        )
    # A little of the lesser costs always shows, which also breaks ties towards less traffic.
    step = np.maximum(np.maximum(multiply, fetch), np.maximum(fill, chip.cost("load_cycles"))) + 0.05 * fetch
    loop = -(-depth // (k * problem.split_k)) * step
    epilogue = m * n * FORMATS[problem.out_dtype].bytes / (store.bytes_per_cycle or 1)
    cycles: Array = np.where(
        ping_pong, loop + (waves - 1) * np.maximum(loop, epilogue) + epilogue, waves * (loop + epilogue)
    )
    # The blocks of a cluster that is wider than the grid would have nothing of their own to do.
    return np.where((down > rows) | (across > columns), np.inf, cycles)
