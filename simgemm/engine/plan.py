"""Which tiles and blocks the engine runs on which cores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simgemm.arch import Arch
from simgemm.engine.traffic import Traffic
from simgemm.numerics.formats import Array
from simgemm.program import Items, Phase
from simgemm.program.ops import Script
from simgemm.program.tile import Shape


class Links(NamedTuple):
    """Columns with one row for each core."""

    copies: Array
    """Which copy of the level it uses."""
    weights: Array
    """How many cores' traffic it carries there."""


@dataclass
class Plan:
    tiles: Items
    blocks: list[list[int]]
    """Each block's tiles."""
    queues: list[list[int]] | None
    """Each core's blocks; None if any core with room takes the next."""
    traffic: Array
    traffic_row: Array
    cores: Array
    core_weights: Array
    """How many cores each one stands for."""
    links: list[Links]
    """For each level of memory."""
    tile_weights: Array
    """How many of its core's tiles each one stands for."""
    generations: Array
    """The tiles that share a core at about the same time have the same number."""

    def scripts(self, phase: Phase) -> list[Script]:
        columns = (self.tiles.m, self.tiles.n, self.tiles.k, self.tiles.variant)
        shapes = list(map(Shape, *(column.tolist() for column in columns)))
        by_tile: dict[int, Script] = {}
        for block in self.blocks:
            by_tile.update(zip(block, phase.scripts_of_block([shapes[tile] for tile in block]), strict=True))
        return [by_tile[tile] for tile in range(len(shapes))]


def real_links(arch: Arch, cores: Array) -> list[Links]:
    return [Links(level.copy_of(cores, arch.cores), np.ones(len(cores))) for level in arch.memory.values()]


def full_plan(phase: Phase, traffic: Traffic) -> Plan:
    """Every tile on every core."""
    schedule = phase.schedule(np.arange(phase.waves))
    wave, lane = np.nonzero(schedule.real)
    blocks: dict[int, list[int]] = {}
    for tile, block in enumerate((wave // phase.tiles_per_block * phase.lanes + lane).tolist()):
        blocks.setdefault(block, []).append(tile)
    queues: list[list[int]] = [[] for _ in range(phase.cores)]
    for position, block in enumerate(blocks):
        queues[block % phase.cores].append(position)
    return Plan(
        Items(*(column[wave, lane] for column in schedule)),
        list(blocks.values()),
        None if phase.dynamic else queues,
        traffic.table,
        traffic.rows(wave),
        np.arange(phase.cores),
        np.ones(phase.cores),
        real_links(phase.program.arch, np.arange(phase.cores)),
        np.ones(len(wave)),
        wave,
    )
