"""What each tile takes of its core's time, without running it. It only steers and checks a fold."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.lowered import ISSUE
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
    flat, kinds = table.flat, np.arange(len(arch.pipes))[:, None]
    held = (flat.of_ops("pipe") == kinds) * flat.of_ops("hold")
    pipes = survey.of_ops(held)
    for stream in np.flatnonzero(shares[:, :, -1].max(axis=0) > 1):
        pipes += survey.of_ops(held * (flat.of_ops("stream") == stream)) * (shares[rows, stream, -1] - 1)
    pipe = (pipes * [[min(each.shared_by_cores, phase.cores)] for each in arch.pipes.values()]).max(axis=0)
    agents = np.array([each.agent for each in table.stretches])[flat.code_stretch]
    spent = flat.code[:, 0].copy()
    issuing = np.array([each.issue_cycles for each in arch.pipes.values()])[flat.of_ops("pipe").astype(int)]
    spent[flat.code[:, 1] == ISSUE] += issuing
    own = (agents == np.arange(len(table.agents))[:, None]) * spent
    agent = survey.totals(flat.code_stretch, own).max(axis=0) / phase.resident
    links = survey.link_bytes(shares, rows) / np.array(table.level_rates)[:, None]
    users = [[min(phase.cores, level.shared_by_cores or arch.cores)] for level in arch.memory.values()]
    total = (pipe**_NORM + agent**_NORM + (links * users).max(axis=0) ** _NORM) ** (1 / _NORM)
    return RoughCosts(total + 1e-9, np.maximum(pipe, agent), links)
