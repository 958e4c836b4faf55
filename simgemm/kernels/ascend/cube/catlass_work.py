"""How each of CATLASS's kernels gives tiles to blocks."""

from dataclasses import replace

import numpy as np

from simgemm.kernels.ascend.cube.assembly import Plan, Split
from simgemm.kernels.ascend.cube.catlass_params import CatlassParams, is_950
from simgemm.kernels.ascend.cube.feeds import Policy
from simgemm.kernels.ascend.cube.residency import base_blocks, staying
from simgemm.kernels.ascend.cube.stream_k import stream_k_work, streamed_parts
from simgemm.kernels.ascend.cube.tile_table import Role, check_listable, dealt, listed
from simgemm.kernels.shared.grouped_work import GroupTiles
from simgemm.kernels.shared.orders import bands, transposed
from simgemm.kernels.shared.split_k import split_grid
from simgemm.operators.grouped import Grouped
from simgemm.program import Items, Program, Work
from simgemm.support.integers import ceil_div

_PADDED = {"none": "", "a": "a", "b": "b", "both": "ab"}


def catlass_plan(program: Program, params: CatlassParams) -> Plan:
    problem, blocks = program.problem, params.blocks
    counts_rounds = params.async_preload or isinstance(problem, Grouped)
    scale_loads = params.mx_scale_para or 1
    policy = Policy(
        params.unit_flag,
        params.tile_k,
        params.tile_k * scale_loads,
        scale_loads,
        loads_ahead=0 if counts_rounds or scale_loads > 1 else params.stages - 1,
        preloads=params.preload,
        loads_apart=params.async_preload,
        counts_rounds=counts_rounds,
        shuffles=params.shuffle_k,
    )
    split: Split = "planes" if problem.split_k > 1 else "none"
    plan = Plan(
        grid := _grid(program, params, policy.round_k), blocks, policy, split, _PADDED[params.padding]
    )
    if isinstance(problem, Grouped):
        tiles = listed(grid, blocks)
        reads_b_once = (tiles.group_tile_rows == 1) & (problem.axis == "m") & (not is_950(program.arch))
        return plan._replace(tiles=tiles.changed(bypasses_b=1 * reads_b_once))
    if params.single_core_split_k:
        return _k_outermost(plan, listed(grid, blocks), params)
    if params.full_load != "none":
        tiles = listed(grid, blocks)
        if np.ptp(tiles.m0 if params.full_load == "a" else tiles.n0) or problem.batch > 1:
            tiles = _shuffled(tiles.changed(block=dealt(len(tiles), blocks)), policy)
        resident = replace(policy, resident={params.full_load: 1})
        return plan._replace(tiles=staying(tiles, params.full_load), policy=resident)
    if params.stream_k and (leftover := grid.count % blocks):
        tiles = listed(grid, blocks)
        whole, cut = (tiles.take(part) for part in np.split(np.arange(len(tiles)), [len(tiles) - leftover]))
        tiles = stream_k_work(whole, cut, *streamed_parts(cut, blocks, params.tile_k))
        return plan._replace(tiles=_shuffled(tiles, policy), split="stream")
    return plan


def _grid(program: Program, params: CatlassParams, round_k: int) -> Work:
    order = bands(params.swizzle, snake=True)
    order = transposed(order) if params.swizzle_direction else order
    if isinstance(program.problem, Grouped):
        return GroupTiles(program.problem, (params.tile_m, params.tile_n), order=order)
    return split_grid(
        program,
        (params.tile_m, params.tile_n, params.tile_k),
        order,
        (lambda at, tiles: {"variant": at % params.blocks % -(-tiles.k // round_k)})
        if params.shuffle_k
        else None,
    )


def _shuffled(tiles: Items, policy: Policy) -> Items:
    return tiles.changed(start=tiles.block % -(-tiles.k // policy.round_k) * policy.shuffles)


def _k_outermost(plan: Plan, tiles: Items, params: CatlassParams) -> Plan:
    """A block takes each K tile through all its tiles, so neighbours along a band share an operand."""
    k = int(tiles.k[0])
    steps = ceil_div(k, params.tile_k)
    check_listable(steps * len(tiles))
    step, tile = np.divmod(np.arange(steps * len(tiles)), len(tiles))
    k0 = step * params.tile_k
    parts = tiles.take(tile).changed(
        block=dealt(len(tiles), plan.blocks)[tile],
        k0=k0,
        k=np.minimum(k - k0, params.tile_k),
        role=np.where(step > 0, Role.ADDED_PART, Role.PART),
        start=step * 0,
    )
    parts = staying(staying(base_blocks(parts, params.l0_m, params.l0_n), "a"), "b")
    stages_a, stages_b = params.operand_stages
    slots = {"a": stages_a * params.tile_m // params.l0_m, "b": stages_b * params.tile_n // params.l0_n}
    return plan._replace(tiles=parts, policy=replace(plan.policy, resident=slots), split="in turn")
