"""A grouped GEMM on the persistent scheduler: its tiles, its table of groups, and the libraries' tilings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.orders import is_along_m, snaking_bands
from simgemm.kernels.nvidia.specialized.params import Choices, SpecializedParams
from simgemm.kernels.nvidia.specialized.stream_k import ONE_STEP, WHOLE
from simgemm.kernels.shared.grouped_work import GroupTiles
from simgemm.kernels.shared.orders import bands, transposed
from simgemm.numerics.formats import Array
from simgemm.operators.grouped import Grouped
from simgemm.program import Items, Program, Tile, WorkList
from simgemm.support.integers import ceil_div

_SMALL_SIDE, _LARGE_SIDE = 128, 2048
_DEEPGEMM_ROWS, _DEEPGEMM_BAND = 128, 16
_DEEPGEMM_FEWEST_MULTICAST_ROWS = 512
# Three pointers, three strides and three sizes.
_ENTRY_WORDS = 15


class GroupGrid(GroupTiles):
    """`switches` marks a tile whose group is not that of its block's last one."""

    def __init__(self, problem: Grouped, params: SpecializedParams, step_k: int) -> None:
        order = (snaking_bands if params.tile_order == "mutlass" else bands)(params.swizzle)
        rows = ceil_div(max(problem.lengths) if problem.axis == "m" else problem.m, params.tile_m)
        along_m = is_along_m(params, rows, ceil_div(problem.n, params.tile_n))
        super().__init__(
            problem,
            (params.tile_m, params.tile_n),
            order=transposed(order) if along_m else order,
            cluster=(params.cluster_m, params.cluster_n),
            columns=self._own_columns,
            open_axes="k" * (problem.axis == "k"),
        )
        self._step_k, self.blocks = step_k, self.count
        self.matrices_apart = sum(map(bool, problem.lengths))
        self.cluster_size = params.cluster_m * params.cluster_n

    def _own_columns(self, positions: Array, items: Items) -> dict[str, Array]:
        first = positions < self.blocks
        switches = ~first & (self.group_at(positions - self.blocks) != items.columns["group"])
        # An empty group's one step lies outside it, and so brings zeros.
        steps = np.maximum(-(-items.k // self._step_k), 1)
        variant = np.where((steps == 1) & bool(self.open_axes), ONE_STEP, WHOLE)
        return {"first": first, "switches": switches, "steps": steps, "variant": variant}


def has_group_table(chip: Chip) -> bool:
    """CUTLASS reads each group's pointers from a table. DeepGEMM works them out from the sizes."""
    return (
        isinstance(chip.problem, Grouped) and "group_table_cycles" in chip.table and not chip.problem.scaled_k
    )


def add_group_table(program: Program[Any], chip: Chip) -> None:
    """The small kernel that comes first: one block, with a thread for each group."""
    shape = (len(program.problem.lengths), _ENTRY_WORDS)
    table = program.tensor("group table", "mn", "int32", per_block=shape)
    phase = program.phase("list groups", WorkList([{"m": shape[0], "n": shape[1], "k": 1}]), cores=1)
    entries = phase.ring("entries", table.name, "registers", (min(shape[0], 1024), shape[1]))
    pipe_for, rows = program.arch.pipe_for, (0, entries.shape[0])

    def issue(tile: Tile) -> None:
        agent = tile.agent("lister")
        agent.spend(chip.cost("group_table_cycles"))
        agent.vector(pipe_for("vector"), "zero", [], entries[0], m=rows, signal=entries.full)
        agent.store(pipe_for("store"), entries[0], m=rows, wait=entries.full)

    phase.each_tile(issue)


def library_tiling(chip: Chip, problem: Grouped, values: Mapping[str, Any]) -> Choices:
    """On Hopper: DeepGEMM's for scales along k, and otherwise that of PyTorch's grouped products."""
    mean_rows = problem.m // len(problem.lengths) if problem.axis == "m" else problem.m
    can_pair = values["loads"] == "dma" and 2 in chip.cluster_sizes()
    if problem.scaled_k:
        pairs = can_pair and mean_rows >= _DEEPGEMM_FEWEST_MULTICAST_ROWS
        return {
            "tile_m": _DEEPGEMM_ROWS if mean_rows > _DEEPGEMM_ROWS // 2 else _DEEPGEMM_ROWS // 2,
            "tile_n": 128,
            "cluster_n": 1 + pairs,
            "schedule": "cooperative",
            "swap_ab": False,
            "swizzle": _DEEPGEMM_BAND,
            "raster_order": "along-n",
        }
    depth = int(128 / problem.element_bytes)
    shared = {"cluster_m": 1 + can_pair, "swap_ab": False, "swizzle": 1, "raster_order": "along-m"}
    if min(mean_rows, problem.n) <= _SMALL_SIDE:
        depth = depth if problem.promote_k else max(depth, 128 * (problem.element_bytes <= 2))
        return shared | {"tile_m": 64, "tile_n": 128, "tile_k": depth, "schedule": "ping-pong"}
    tile = {"tile_m": 128, "tile_n": 128 if problem.promote_k else 256, "tile_k": depth}
    is_large = sorted((mean_rows, problem.n, problem.k))[1] >= _LARGE_SIDE
    if problem.scales_output and is_large and not problem.promote_k:
        tile |= {"tile_m": 256, "tile_n": 128}
    return shared | tile | {"schedule": "cooperative"}
