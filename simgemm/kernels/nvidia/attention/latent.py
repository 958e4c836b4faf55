"""FlashMLA's block: two warp groups with no producer. Each has every other page and half of the output."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simgemm.kernels.nvidia.attention.family import GROUP_ROWS, MMA_DEPTH, AttentionKernel
from simgemm.kernels.shared.attention.combining import Partials
from simgemm.kernels.shared.attention.recurrence import SHRINK, TOP, TOTALS, Recurrence, Steps
from simgemm.kernels.shared.attention.row_sums import RowSums, butterfly, by_lane, one_by_one
from simgemm.kernels.shared.attention.softmax import OnlineSoftmax
from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Function, Items, Phase, Semaphore, Slot, Tile
from simgemm.program.functions import Site
from simgemm.program.index import Position

PAGE_KEYS, LATENT, ROTARY = 64, 512, 64

_HALF = LATENT // 2
_LEFT, _RIGHT = (0, _HALF), (_HALF, _HALF + ROTARY)
"""The two parts in which a page is loaded and freed."""
_ROWS, _KEYS = (0, GROUP_ROWS), (0, PAGE_KEYS)


def _add_pairs(totals: Array, shrink: Array, weights: Array) -> Array:
    lanes = by_lane(weights, 4, 2)
    return fma(totals, shrink, one_by_one(lanes[..., ::2] + lanes[..., 1::2]))


@dataclass(frozen=True, eq=False)
class _SharedTop(Recurrence):
    """Each group raises the top that the other left. Every function also reads that group's state."""

    follows: bool = False
    """The second group of a pair shrinks by both groups' factors at once."""

    @cached_property
    def steps(self) -> Steps:
        return Steps(*(replace(each, optional_reads=each.optional_reads + 1) for each in super().steps))

    def raise_top(self, site: Site, state: Array, scores: Array, *peers: Array) -> Array:
        return super().raise_top(site, np.hstack((peers[0][:, TOP], state[:, TOP.stop :])), scores)

    def add_weights(self, site: Site, state: Array, weights: Array, *peers: Array) -> Array:
        totals = self.sums.add(state[:, TOTALS], self._shrink(state, *peers), weights)
        return np.hstack((state[:, : TOTALS.start], totals))

    def rescale(self, site: Site, output: Array, state: Array, *peers: Array) -> Array:
        return np.asarray(output * self._shrink(state, *peers))

    def normalise(self, site: Site, output: Array, state: Array, *peers: Array) -> Array:
        return super().normalise(site, output, self._joined(state, *peers))

    def log_sum(self, site: Site, state: Array, *peers: Array) -> Array:
        return super().log_sum(site, self._joined(state, *peers))

    def _shrink(self, state: Array, peer: Array) -> Array:
        return state[:, SHRINK] * peer[:, SHRINK] if self.follows else state[:, SHRINK]

    def _joined(self, state: Array, peer: Array) -> Array:
        joined = np.zeros_like(state)
        joined[:, TOP] = (state if self.follows else peer)[:, TOP]
        joined[:, [TOTALS.start]] = self.sums.gather(state[:, TOTALS]) + self.sums.gather(peer[:, TOTALS])
        return joined


_SUMS = RowSums(4, _add_pairs, lambda totals: butterfly(totals, 1, 2))
_RECURRENCES = [
    _SharedTop(_SUMS, "scaled", reciprocal=None, first_top=-1e30, masked_score=-1e33, follows=follows)
    for follows in (False, True)
]
_SHRINK = Function("rescale", lambda _, values, peer: values * peer[:, SHRINK], 2)
_SHRINK_TOTALS = Function(
    "rescale totals",
    lambda _, state, peer: np.hstack((state[:, : TOTALS.start], state[:, TOTALS] * peer[:, SHRINK])),
    2,
)


def pairs_of_pages(items: Items) -> dict[str, Array]:
    """Those before the last pair, without and with a mask. An odd page pairs with a wholly masked one."""
    before_last = (items.steps - 1) // 2
    clear = np.minimum(items.clear_steps // 2, before_last)
    return {"clear_pairs": clear, "masked_pairs": before_last - clear}


class Schedule:
    """Pages x and y of a pair belong to groups 0 and 1, as do the output's left and right halves."""

    def __init__(
        self, kernel: AttentionKernel[Any], phase: Phase[Attention], partials: Partials | None
    ) -> None:
        problem, arch = kernel.problem, kernel.arch
        self.cost, self.partials = kernel.cost, partials
        self.load, self.store = arch.pipe_for("load"), arch.pipe_for("store")
        self.matrix, self.vector = arch.matrix_pipe(problem.dtype), arch.pipe_for("vector")
        self.query = phase.ring("Q", "query", "smem", (GROUP_ROWS, LATENT))[0]
        # Q's last columns move to registers, which makes room for the second P.
        self.rotary = phase.ring("Q rotary", "query", "registers", (GROUP_ROWS, ROTARY))[0]
        self.pages = [
            phase.ring(f"page {name}", "key", "smem", (PAGE_KEYS, LATENT + ROTARY))[0] for name in "xy"
        ]
        self.shared = [
            phase.ring(f"P {name}", "mn", "smem", (GROUP_ROWS, PAGE_KEYS), dtype=problem.dtype)[0]
            for name in "xy"
        ]
        self.softmaxes = [
            OnlineSoftmax(
                phase, each, _ROWS, PAGE_KEYS, "registers", kernel.passes, name=str(at), v=(at * _HALF, _HALF)
            )
            for at, each in enumerate(_RECURRENCES)
        ]
        for own, other in (self.softmaxes, self.softmaxes[::-1]):
            own.peers = [other.state]
        self.log_sum = phase.ring("log sum", "log sum", "registers", (GROUP_ROWS, 1))[0] if partials else None
        self.full = {
            (page, part): Semaphore(f"page {'xy'[page]} from {part[0]} full", 0, "data")
            for page in (0, 1)
            for part in (_LEFT, _RIGHT)
        }
        self.query_full = [Semaphore(f"Q full {group}", 0, "data") for group in (0, 1)]
        self.x_weighed, self.y_weighed, self.x_shared, self.y_shared = (
            Semaphore(name) for name in ("x weighed", "y weighed", "P x shared", "P y shared")
        )
        self.meetings = [Semaphore(f"group {group} met", 0, "peer") for group in (0, 1)]
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        groups = first, second = [tile.agent(f"warp group {group}") for group in (0, 1)]
        with tile.loop(tile.column("is_first")):
            first.spend(self.cost("block_start_cycles"))
        first.spend(self.cost("tile_cycles"))
        first.load(self.load, self.query, m=_ROWS, k=(0, LATENT))
        first.load(self.load, self.rotary, m=_ROWS, k=(LATENT, ROTARY), signal=self.query_full)
        for page, part in self.full:
            self._load(first, page, part, 0)
        for group, agent in enumerate(groups):
            self.softmaxes[group].begin(agent)
            agent.drain(self.vector)
        self._meet(groups)
        for group, agent in enumerate(groups):
            agent.wait(self.query_full[group])
            for part in (_LEFT, _RIGHT)[:: -1 if group else 1]:
                self._scores(agent, group, part)
        pair: Position = 0
        for name in ("clear_pairs", "masked_pairs"):
            with tile.loop(count := tile.column(name)) as counter:
                self._first_group(first, pair + counter, name == "masked_pairs", False)
                self._second_group(second, pair + counter, name == "masked_pairs", False)
            pair += count
        self._first_group(first, pair, True, True)
        self._second_group(second, pair, True, True)
        self._meet(groups)
        for group, agent in enumerate(groups):
            self._finish(tile, agent, group)
        self._meet(groups)

    def _first_group(self, agent: Agent, pair: Position, masked: bool, is_last: bool) -> None:
        own, peer = self.softmaxes[0], self.softmaxes[1].state
        self._weigh(agent, 0, pair, masked)
        agent.signal(self.x_weighed)
        self._add_values(agent, 0, own.weights, 0)
        agent.drain(self.matrix)
        agent.wait(self.y_weighed)
        if not is_last:
            self._load(agent, 0, _LEFT, pair + 1)
        passes = own.passes.rescale + own.passes.convert
        agent.vector(
            self.vector, _SHRINK, [own.scores, peer], self.shared[0], m=_ROWS, n=_KEYS, k=own.k, passes=passes
        )
        agent.drain(self.vector)
        agent.signal(self.x_shared)
        agent.wait(self.y_shared)
        agent.vector(self.vector, _SHRINK_TOTALS, [own.state, peer], own.state, m=_ROWS, k=own.k)
        agent.vector(
            self.vector,
            _SHRINK,
            [own.acc, peer],
            own.acc,
            m=_ROWS,
            k=own.k,
            v=own.v,
            passes=own.passes.rescale,
        )
        agent.drain(self.vector)
        self._add_values(agent, 0, self.shared[1], 1)
        if not is_last:
            self._scores(agent, 0, _LEFT)
            agent.drain(self.matrix, 1)
            self._load(agent, 1, _LEFT, pair + 1)
            self._scores(agent, 0, _RIGHT)
        agent.drain(self.matrix)

    def _second_group(self, agent: Agent, pair: Position, masked: bool, is_last: bool) -> None:
        own = self.softmaxes[1]
        agent.wait(self.x_weighed)
        self._weigh(agent, 1, pair, masked)
        agent.signal(self.y_weighed)
        own.convert(agent, self.shared[1])
        agent.drain(self.vector)
        self._add_values(agent, 1, own.weights, 1)
        agent.wait(self.x_shared)
        self._add_values(agent, 1, self.shared[0], 0)
        agent.signal(self.y_shared)
        if not is_last:
            for page in (1, 0):
                agent.drain(self.matrix, page)
                self._load(agent, page, _RIGHT, pair + 1)
            self._scores(agent, 1, _RIGHT)
            self._scores(agent, 1, _LEFT)
        agent.drain(self.matrix)

    def _weigh(self, agent: Agent, group: int, pair: Position, masked: bool) -> None:
        agent.drain(self.matrix)
        agent.spend(self.cost("step_cycles"))
        self.softmaxes[group].step(agent, (pair * 2 + group) * PAGE_KEYS, masked)

    def _load(self, agent: Agent, page: int, part: tuple[int, int], pair: Position) -> None:
        n, into = ((pair * 2 + page) * PAGE_KEYS, PAGE_KEYS), self.pages[page].at(column=part[0])
        agent.spend(self.cost("load_cycles"))
        agent.load(self.load, into, n=n, k=part, signal=self.full[page, part])

    def _scores(self, agent: Agent, group: int, part: tuple[int, int]) -> None:
        """Group 0 begins with its page's left part, and group 1 with the right one."""
        agent.wait(self.full[group, part])
        pieces = [(self.query.at(column=part[0]), (part[0], _HALF))]
        pieces += [(self.rotary, (LATENT, ROTARY))] * (part == _RIGHT)
        for query, k in pieces:
            agent.mma(
                self.matrix,
                query,
                self.pages[group].at(column=k[0]),
                self.softmaxes[group].scores,
                m=_ROWS,
                n=_KEYS,
                k=k,
                start="zero" if k[0] == group * _HALF else "keep",
                instruction=(GROUP_ROWS, PAGE_KEYS, MMA_DEPTH),
                label="Q K",
            )

    def _add_values(self, agent: Agent, group: int, weights: Slot, page: int) -> None:
        own, values = self.softmaxes[group], self.pages[page].at(column=group * _HALF).along("nv")
        shape = (GROUP_ROWS, _HALF, MMA_DEPTH)
        agent.mma(
            self.matrix, weights, values, own.acc, m=_ROWS, n=_KEYS, v=own.v, instruction=shape, label="P V"
        )

    def _meet(self, groups: list[Agent]) -> None:
        for group, agent in enumerate(groups):
            agent.signal(self.meetings[group])
            agent.wait(self.meetings[1 - group])

    def _finish(self, tile: Tile, agent: Agent, group: int) -> None:
        own, log_sum = self.softmaxes[group], None if group else self.log_sum
        agent.spend(self.cost("epilogue_cycles"))
        own.finish(agent, own.acc, log_sum)
        with tile.loop(1 - tile.column("is_split")):
            agent.store(self.store, own.acc, m=_ROWS, v=own.v)
        if self.partials:
            with tile.loop(tile.column("is_split")):
                agent.store(self.store, own.acc, m=_ROWS, v=own.v, target=self.partials.output)
                if log_sum:
                    agent.store(self.store, log_sum, m=_ROWS, target=self.partials.log_sum)
        agent.drain(self.store)
