"""The values that go with a tile."""

from collections.abc import Mapping
from math import gcd, prod
from typing import Any, NamedTuple

from simgemm.kernels.nvidia.specialized.chip import MIN_DEPTH_BYTES, Chip, Share
from simgemm.kernels.nvidia.specialized.params import Choices
from simgemm.kernels.shared.alignment import access_bytes, contiguous_axis
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.program.tensors import extent_of
from simgemm.support.integers import ceil_div, round_up

_CONFIGURATION = {"tile_m", "tile_n", "tile_k", "schedule"}


def stage_bytes(problem: Problem, tile_m: int, tile_n: int, tile_k: int) -> int:
    return int((tile_m * problem.element_bytes + tile_n * FORMATS[problem.dtype_b].bytes) * tile_k) or 1


def copied_as_given(problem: Problem) -> str:
    """The inputs whose pitch matters: narrow weights are packed."""
    return "a" if problem.widens_b else "ab"


def weights_sharing_a_scale(problem: Problem) -> int | None:
    """Along k."""
    return (FORMATS[problem.dtype_b].block or problem.scale_group_k) if problem.is_weight_only else None


def turned_operands(problem: Problem) -> list[str]:
    """The matrix unit reads operands of other sizes than 16 bits only along k."""
    across = [operand for operand in copied_as_given(problem) if contiguous_axis(problem, operand) != "k"]
    return across if problem.element_bytes != 2 else []


def accumulator_copies(problem: Problem, scaling_order: str) -> int:
    if problem.scaled_k:
        return 1 if scaling_order == "iterative" else 2
    return 2 if problem.promote_k else 1


def conventions(chip: Chip, given: Mapping[str, Any]) -> Choices:
    """The values that follow from the chip's library and the problem, whatever the tile."""
    problem, aligned_bytes = chip.problem, chip.count("dma_align_bytes")
    # One who names a configuration asks whether the library can run it. One who names none asks for a time.
    may_fall_back = chip.count("falls_back_to_thread_loads") or not given.keys() & _CONFIGURATION
    misaligned = access_bytes(problem, copied_as_given(problem)) < aligned_bytes and may_fall_back
    stages_d = chip.count("staging_bytes") and access_bytes(problem, "c") >= aligned_bytes
    depth = int(chip.count("default_tile_k_bytes") / problem.element_bytes)
    if group_k := problem.scaled_k or problem.promote_k:
        depth = max(gcd(2 * depth if chip.count("takes_turns") else depth, group_k), 1)
    if (group_k := weights_sharing_a_scale(problem)) and depth % group_k:
        depth = gcd(depth, group_k)
    return {
        **({"swap_ab": True} if problem.widens_b else {}),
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
    if problem.is_weight_only:
        for each in (each for each in problem.operands() if each.name == "scale_b"):
            extent = extent_of(each.axes, each.groups, (tile_m, tile_n, values["tile_k"]))
            scales = int(prod(extent) * FORMATS[each.dtype].bytes)
    elif problem.scaled_k:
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
        alternates = (
            fits_one
            and consumers in (None, 2)
            and values.get("persistent", True)
            and not values.get("stream_k")
        )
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
