"""Which tiles the engine runs, on which cores."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array


class Cores(NamedTuple):
    """Columns with a row for each simulated core."""

    number: Array
    """Its number on the chip."""
    weight: Array
    """How many cores it stands for."""
    copy: Array
    """cores x levels: which copy of each level it uses."""
    link_weight: Array
    """cores x levels: how many cores' traffic it carries there."""


class Plan(NamedTuple):
    tiles: Survey
    cores: Cores
    core_of_tile: Array | None
    """Each tile's row in `cores`. None if any core with room takes the next block."""


def all_cores(tiles: Survey) -> Cores:
    phase, arch = tiles.phase, tiles.table.arch
    numbers = np.arange(phase.cores)
    copies = np.array([level.copy_of(numbers, arch.cores, phase.cluster) for level in arch.memory.values()]).T
    return Cores(numbers, np.ones(phase.cores), copies, np.ones(copies.shape))


def whole_plan(tiles: Survey) -> Plan:
    phase = tiles.phase
    return Plan(tiles, all_cores(tiles), None if phase.dynamic else tiles.schedule.block % phase.cores)
