"""What each tile takes of its core's time, without running it. It only steers and checks a fold."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.survey import Survey
from simgemm.engine.traffic import Traffic
from simgemm.numerics.formats import Array

_NORM = 4
"""The lesser of a tile's costs never hide completely behind the greatest."""


class RoughCosts(NamedTuple):
    """Columns with a row for each tile, in cycles."""

    total: Array
    own: Array
    """Of its busiest pipe or agent, which no other core affects."""
    links: Array
    """levels x tiles: its time on each link, if it had that to itself."""

    def take(self, rows: Array) -> "RoughCosts":
        return RoughCosts(self.total[rows], self.own[rows], self.links[:, rows])


def rough_costs(survey: Survey, traffic: Traffic) -> RoughCosts:
    phase, table, arch = survey.phase, survey.table, survey.table.arch
    shares, rows = traffic.for_streams(len(table.streams)), traffic.rows(survey.schedule.wave)
    pipes, agent = survey.pipe_cycles, survey.agent_cycles
    for stream in np.flatnonzero(shares[:, :, -1].max(axis=0) > 1):
        held = survey.of_ops(table.holds() * (table.flat.of_ops("stream") == stream))
        pipes = pipes + held * (shares[rows, stream, -1] - 1)
    pipe = (pipes * [[min(each.shared_by_cores, phase.cores)] for each in arch.pipes.values()]).max(axis=0)
    links = survey.link_bytes(shares, rows) / np.array(table.level_rates)[:, None]
    if (outside := table.flat.link_cycles[:, :, 1]).any():
        links += survey.of_ops(outside.T)
    users = [[min(phase.cores, level.shared_by_cores or arch.cores)] for level in arch.memory.values()]
    total = (pipe**_NORM + agent**_NORM + (links * users).max(axis=0) ** _NORM) ** (1 / _NORM)
    return RoughCosts(total + 1e-9, np.maximum(pipe, agent), links)
