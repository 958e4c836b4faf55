"""From a kernel's division of the work to its phases: padding, the GEMM, and what finishes a split k."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.feeds import Policy
from simgemm.kernels.ascend.cube.outlet import Outlet
from simgemm.kernels.ascend.cube.rounds import with_counted_rounds
from simgemm.kernels.ascend.cube.schedule import CubeSchedule
from simgemm.kernels.ascend.cube.tile_table import Role, TileTable, count_before, listed
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.ascend.cube.vector_pass import Sums, epilogue_steps
from simgemm.kernels.ascend.cube.vector_phases import add_padding, add_pass
from simgemm.operators.grouped import Grouped
from simgemm.program import Items, Phase, Program, Tensor, Work
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up

Split = Literal["none", "planes", "stream", "in turn", "atomic"]
"""How the parts of k meet: each in a plane, for all tiles or for some; or added in one place, by one core
in turn or by several."""

_SCALE_LAYOUTS = {"fractal-nz": "row", "fractal-zn": "column"}


class Plan(NamedTuple):
    tiles: Work | Items
    """Blocks take a `Work` in turn. `Items` have the column `block`."""
    blocks: int
    policy: Policy
    split: Split = "none"
    padded: str = ""
    """The operands that are repacked first."""


def assemble(program: Program, params: family.CubeParams, plan: Plan) -> None:
    problem, arch = program.problem, program.arch
    vectors, policy = VectorCores(arch, params.vector_cores), plan.policy
    for name, layout in (("scale_a", problem.layout_a), ("scale_b", problem.layout_b)):
        if (
            (scales := program.tensors.get(name))
            and scales.format.name == "e8m0"
            and layout in _SCALE_LAYOUTS
        ):
            program.tensor(name, scales.axes, "e8m0", _SCALE_LAYOUTS[layout], groups=scales.groups)
    if plan.padded:
        policy = replace(policy, sources=add_padding(program, plan.padded, vectors))
    partial = _partial_sums(program, plan, vectors)
    if partial and plan.split == "atomic":
        add_pass(program, "clear", vectors, Sums(partial, planes=0), [], partial)

    work = _work(program, params, plan)
    if policy.resident:
        assert isinstance(plan.tiles, Items)
        policy = replace(policy, resident_k=round_up(int(plan.tiles.k.max()), family.k_step(problem)))
    phase = program.phase("gemm", work, blocks=plan.blocks, looks_ahead=policy.preloads)
    all_parts = plan.split not in ("none", "stream")
    CubeSchedule(phase, params, policy, Outlet(params, vectors, partial, all_parts))
    _check_residents(phase, params)
    _check_sharing(phase, vectors, plan)
    if all_parts and partial and partial is not program.output:
        _finish(program, vectors, partial)
    if any(ring.buffer == "ub" for each in program.phases for ring in each.rings):
        vectors.charge_start(program)


def _check_sharing(phase: Phase, vectors: VectorCores, plan: Plan) -> None:
    arch = phase.program.arch
    if phase.buffer_bytes()["ub"] and not vectors.have_own_pipes:
        raise SimgemmError(
            f"This case needs vector cores that work beside the cube, but {arch.name} has no pipe aiv_mte2. "
            "Let it extend a shipped Ascend arch, or copy their pipes from one."
        )
    if plan.split == "stream" and plan.blocks > arch.cores:
        raise SimgemmError(
            f"stream_k has all blocks meet at a barrier, so blocks = {plan.blocks} must be at most the "
            f"{arch.cores} cores."
        )


def _check_residents(phase: Phase, params: family.CubeParams) -> None:
    arch, name = phase.program.arch, params.full_load
    if name != "none" and (needed := phase.buffer_bytes()["l1"]) > arch.capacity_bytes("l1"):
        kept = sum(ring.slots * ring.slot_bytes for ring in phase.rings if ring.stays)
        raise SimgemmError(
            f"full_load = {name} keeps {kept >> 10:,} KiB of {name.upper()} in L1, beside "
            f"{(needed - kept) >> 10:,} KiB of other slots, and {arch.name} has "
            f"{arch.capacity_bytes('l1') >> 10:,} KiB. Use smaller tiles, or full_load = none."
        )


def _partial_sums(program: Program, plan: Plan, vectors: VectorCores) -> Tensor | None:
    problem = program.problem
    if plan.split == "none":
        return None
    if plan.split in ("in turn", "atomic"):
        if problem.out_dtype == problem.acc_dtype and not epilogue_steps(problem, vectors):
            return program.output
        return program.tensor("partial", "mn", problem.acc_dtype)
    planes = int(plan.tiles.plane.max()) + 1 if isinstance(plan.tiles, Items) else problem.split_k
    return program.tensor("partial", "mn", problem.acc_dtype, planes=planes)


def _finish(program: Program, vectors: VectorCores, partial: Tensor) -> None:
    problem, sums = program.problem, Sums(partial, planes=partial.planes)
    if problem.dequantizes and partial.planes > 1:
        # CATLASS adds the planes, meets at a barrier, and only then dequantises.
        total = program.tensor("total", "mn", problem.acc_dtype)
        add_pass(program, "reduce", vectors, sums, [], total)
        add_pass(
            program, "dequantize", vectors, Sums(total), epilogue_steps(problem, vectors), program.output
        )
    else:
        name = "reduce" if partial.planes > 1 else "output"
        add_pass(program, name, vectors, sums, epilogue_steps(problem, vectors), program.output)


def _work(program: Program, params: family.CubeParams, plan: Plan) -> Work:
    """The plain schedule's table is computed on demand, so that it may have any size."""
    problem, policy, tiles = program.problem, plan.policy, plan.tiles
    has_ring = params.output_route == "global" and params.workspace_stages
    splits_bias = plan.split != "none" and family.adds_bias_in_cube(problem)
    if isinstance(tiles, Work):
        if not (has_ring or splits_bias or policy.counts_rounds or family.converts_b(problem)):
            return tiles
        tiles = listed(tiles, plan.blocks)
    if splits_bias:
        tiles = tiles.changed(skips_bias=1 * (tiles.k0 > 0))
    role = np.where(tiles.k > 0, tiles.columns.get("role", Role.WHOLE), Role.EMPTY)
    multiplies = role < Role.REDUCTION
    tiles = tiles.changed(
        role=role,
        sums_before=count_before(tiles.block, 1 * (role == Role.WHOLE)),
        loads_before=count_before(tiles.block, -(-tiles.k // policy.tile_k_b) * multiplies),
    )
    if policy.counts_rounds:
        tiles = with_counted_rounds(tiles, policy.round_k, family.k_step(problem), policy.shuffles)
    table = TileTable(tiles, plan.blocks, "k" * (isinstance(problem, Grouped) and problem.axis == "k"))
    table.is_ragged = isinstance(problem, Grouped)
    return table
