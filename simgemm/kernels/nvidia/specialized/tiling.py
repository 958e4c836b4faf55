"""The values that go with a tile, and a quick choice of the tile itself."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from math import gcd
from typing import Any, NamedTuple

from simgemm.kernels.nvidia.specialized.chip import MIN_DEPTH_BYTES, Chip, Share
from simgemm.kernels.nvidia.specialized.params import Choices
from simgemm.kernels.shared.alignment import access_bytes
from simgemm.kernels.shared.space import covering
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div, round_up

_LONGEST_SIDE = 384
_CLUSTERS = ((1, 1), (1, 2), (2, 1), (1, 4), (4, 1))
_SHORTLIST = 24
_CONFIGURATION = {"tile_m", "tile_n", "tile_k", "schedule"}
# What accumulators take in the largest tiles of cuBLAS.
_REGISTER_SHARE = 0.69


def stage_bytes(problem: Problem, tile_m: int, tile_n: int, tile_k: int) -> int:
    return int((tile_m + tile_n) * tile_k * problem.element_bytes) or 1


def accumulator_copies(problem: Problem, scaling_order: str) -> int:
    if problem.scale_group_k:
        return 1 if scaling_order == "iterative" else 2
    return 2 if problem.promote_k else 1


def conventions(chip: Chip, given: Mapping[str, Any]) -> Choices:
    """The values that follow from the chip's library and the problem, whatever the tile."""
    problem, aligned_bytes = chip.problem, chip.count("dma_align_bytes")
    # One who names a configuration asks whether the library can run it. One who names none asks for a time.
    may_fall_back = chip.count("falls_back_to_thread_loads") or not given.keys() & _CONFIGURATION
    misaligned = access_bytes(problem) < aligned_bytes and may_fall_back
    stages_d = chip.count("staging_bytes") and access_bytes(problem, "c") >= aligned_bytes
    depth = int(chip.count("default_tile_k_bytes") / problem.element_bytes)
    if group_k := problem.scale_group_k or problem.promote_k:
        depth = max(gcd(2 * depth if chip.count("takes_turns") else depth, group_k), 1)
    return {
        "tile_k": round_up(max(depth, 1), int(MIN_DEPTH_BYTES / problem.element_bytes)),
        "tile_order": "mutlass" if chip.count("snaking_order") else "bands",
        "swizzle": max(1, chip.count("default_swizzle")),
        "loads": "threads" if misaligned else "dma",
        "epilogue": "staged" if stages_d else "direct",
        "scaling_order": "product" if chip.count("fuses_scaling") else "separate",
        **given,
    }


def stages_that_fit(chip: Chip, values: Mapping[str, Any]) -> int:
    problem, tile_m, tile_n = chip.problem, values["tile_m"], values["tile_n"]
    room = chip.smem_bytes - (chip.count("staging_bytes") if values["epilogue"] == "staged" else 0)
    scales = 0
    if problem.scale_group_k:
        rows, columns = problem.scale_group_m or 1, problem.scale_group_n or 1
        scales = 4 * (ceil_div(tile_m, rows) + ceil_div(tile_n, columns))
    return (room - scales) // (stage_bytes(problem, tile_m, tile_n, values["tile_k"]) + scales)


def auto_stages(chip: Chip, values: Mapping[str, Any]) -> int:
    return max(2, min(stages_that_fit(chip, values), chip.count("most_auto_stages")))


class Groups(NamedTuple):
    schedule: str
    consumers: int
    swap_ab: bool
    share: Share | None
    """None if no instruction covers the tile that way."""


def groups_for(chip: Chip, tile_m: int, tile_n: int, values: Mapping[str, Any]) -> Groups:
    """How consumer groups cover a tile. Those of the `values` that are given hold."""
    shapes = chip.instructions
    swap_ab = values.get("swap_ab")
    if swap_ab is None:
        # cuBLAS puts the longer side on the instruction's rows, where both would do.
        swap_ab = bool(chip.count("swaps_operands") and shapes.largest_dividing(tile_n, tile_m)) and (
            tile_n > tile_m or not shapes.largest_dividing(tile_m, tile_n)
        )
    schedule, consumers = values.get("schedule"), values.get("consumers")
    if schedule is None:
        copies = accumulator_copies(chip.problem, values["scaling_order"])
        fits_one = tile_m * tile_n * chip.accumulator_bytes * copies <= chip.count("ping_pong_bytes")
        alternates = fits_one and consumers in (None, 2) and values.get("persistent", True)
        schedule = "in-turn" if chip.count("takes_turns") else "ping-pong" if alternates else "cooperative"
    if consumers is None:
        whole = shapes.share(tile_m, tile_n, 1, swap_ab)
        consumers = 2
        if whole and schedule == "in-turn":
            wanted = tile_m * tile_n // (whole.instruction_m * whole.instruction_n)
            consumers = max(count for count in (1, *chip.consumer_counts()) if wanted % count == 0)
        elif schedule == "cooperative" and not shapes.share(tile_m, tile_n, 2, swap_ab):
            consumers = 1
    share = shapes.share(tile_m, tile_n, 1 if schedule == "ping-pong" else consumers, swap_ab)
    return Groups(schedule, consumers, swap_ab, share)


def accumulator_bytes_of_group(chip: Chip, share: Share, scaling_order: str) -> int:
    return share.m * share.n * chip.accumulator_bytes * accumulator_copies(chip.problem, scaling_order)


def ranked_tilings(
    chip: Chip, values: Mapping[str, Any], keeps: Callable[[int, int], bool] = lambda m, n: True
) -> list[Choices]:
    """Legal tiles with their clusters, the most promising first: by waves times a rough cost of one tile."""
    kept = (tile for tile in _legal_tiles(chip, values) if keeps(*tile[:2]))
    tiles = sorted(kept, key=lambda tile: _rough_cycles(chip, values, tile, (1, 1)))
    sizes = chip.cluster_sizes() if values["loads"] == "dma" else [1]
    clusters = [cluster for cluster in _CLUSTERS if cluster[0] * cluster[1] in sizes]
    if "cluster_m" in values or "cluster_n" in values:
        clusters = [(values.get("cluster_m", 1), values.get("cluster_n", 1))]
    ranked = sorted(
        product(tiles[:_SHORTLIST], clusters), key=lambda pair: _rough_cycles(chip, values, *pair)
    )
    return [
        {"tile_m": m, "tile_n": n, "cluster_m": cluster[0], "cluster_n": cluster[1]}
        for (m, n, _), cluster in ranked
    ]


def _legal_tiles(chip: Chip, values: Mapping[str, Any]) -> Iterator[tuple[int, int, Groups]]:
    problem, widths = chip.problem, chip.instructions.widths
    tallest = widths[0][0]
    tall = {rows for rows, _ in widths} | set(range(tallest, _LONGEST_SIDE + 1, tallest))
    sides = tall | {width for _, each in widths for width in each}
    choices = []
    for axis in "mn":
        group = getattr(problem, f"scale_group_{axis}") or 1
        usable = [side for side in sides if side % group == 0]
        enough = {
            *covering(usable, getattr(problem, axis)),
            *covering(tall & {*usable}, getattr(problem, axis)),
        }
        enough |= {64} & {*usable}
        choices.append([values[f"tile_{axis}"]] if f"tile_{axis}" in values else sorted(enough))
    most_bytes = chip.arch.capacity_bytes("registers") * _REGISTER_SHARE
    stages = values["stages"] if isinstance(values.get("stages"), int) else 3 - chip.count("takes_turns")
    for m, n in product(*choices):
        if m not in tall and n not in tall and not ("tile_m" in values or "tile_n" in values):
            continue
        groups = groups_for(chip, m, n, values)
        if groups.share and stages_that_fit(chip, {**values, "tile_m": m, "tile_n": n}) >= stages:
            held = accumulator_bytes_of_group(chip, groups.share, values["scaling_order"])
            if held <= chip.count("accumulator_bytes_of_group") and held * groups.consumers <= most_bytes:
                yield m, n, groups


def _rough_cycles(
    chip: Chip, values: Mapping[str, Any], tile: tuple[int, int, Groups], cluster: tuple[int, int]
) -> float:
    """Serves only to rank tiles. Times come from the engine."""
    m, n, groups = tile
    problem, arch, share, k = chip.problem, chip.arch, groups.share, values["tile_k"]
    assert share is not None
    matrix, load, store = (
        arch.pipes[name]
        for name in (arch.matrix_pipe(problem.dtype), arch.pipe_for("load"), arch.pipe_for("store"))
    )
    nearest = next(level for level in arch.memory.values() if not level.shared_by_cores or level.gb_per_s)
    rows, columns = ceil_div(problem.m, m), ceil_div(problem.n, n)
    blocks = round_up(rows, cluster[0]) * round_up(columns, cluster[1]) * problem.batch * problem.split_k
    cores = max(1, chip.usable_cores(cluster[0] * cluster[1]))
    waves, depth_bytes = ceil_div(blocks, cores), k * problem.element_bytes
    multiply = m * n * k / matrix.macs_per_cycle[problem.dtype]
    if matrix.operand_bytes_per_cycle:
        read = m * n * (1 / share.instruction_m + 1 / share.instruction_n) * depth_bytes
        multiply = max(multiply, read / matrix.operand_bytes_per_cycle)
    if groups.schedule == "in-turn" and groups.consumers == 1:
        multiply += matrix.latency_cycles + chip.cost("step_cycles")
    fetched = (m / min(cluster[1], columns) + n / min(cluster[0], rows)) * depth_bytes * min(blocks, cores)
    fetch = fetched / nearest.rate_bytes_per_cycle(arch.clock_mhz)
    fill = (m + n) * depth_bytes / (load.bytes_per_cycle or 1)
    if values["loads"] == "threads":
        fill = max(fill, (m + n) * depth_bytes / access_bytes(problem) / 32 * chip.cost("warp_copy_cycles"))
    # A little of the lesser costs always shows, which also breaks ties towards less traffic.
    step = max(multiply, fetch, fill, chip.cost("load_cycles")) + 0.05 * fetch
    loop = ceil_div(problem.k, k * problem.split_k) * step
    epilogue = m * n * FORMATS[problem.out_dtype].bytes / (store.bytes_per_cycle or 1)
    if groups.schedule == "ping-pong":
        return float(loop + (waves - 1) * max(loop, epilogue) + epilogue)
    return float(waves * (loop + epilogue))
