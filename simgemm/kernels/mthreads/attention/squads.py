"""FMHA's block: one producer squad, and consumer squads that take no turns."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from simgemm.kernels.mthreads.attention.consumer import (
    MMA_DEPTH,
    WIDEST_MMA,
    Consumer,
    declare_log_sum,
    each_step,
)
from simgemm.kernels.mthreads.attention.family import ProgramParams, step_columns
from simgemm.kernels.shared.attention.work import QueryTiles
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size
from simgemm.program import Agent, Program, Ring, Semaphore, Tile
from simgemm.program.index import Position

SQUAD_ROWS = 64

_KEY_ALIGNMENT = 64
_WARP_COPY_BYTES = 32 * 16


class FmhaParams(ProgramParams):
    stages: Size = Field(le=16, description="Slots for K, and for V.")
    varlen: bool = Field(
        description="Whether the sequences lie end to end, as those of unequal length do without pages."
    )


class _Feed:
    """A ring that every consumer reads. A slot is free once all have released it."""

    def __init__(self, ring: Ring, consumers: int) -> None:
        self.ring = ring
        self.full = [Semaphore(f"{ring.name} full {each}", 0, "data") for each in range(consumers)]
        self.free = [Semaphore(f"{ring.name} free {each}", ring.slots, "slot") for each in range(consumers)]


class Squads:
    def __init__(self, program: Program[Attention], params: FmhaParams, cost: Callable[[str], float]) -> None:
        problem, arch = program.problem, program.arch
        self.problem, self.keys, self.cost = problem, params.tile_n, cost
        self.load, self.matrix = arch.pipe_for("load"), arch.matrix_pipe(problem.dtype)
        lengths = problem.lengths[1]
        leads = (np.cumsum(lengths) - lengths) % _KEY_ALIGNMENT * params.varlen
        work = QueryTiles(
            program,
            params.tile_m,
            params.tile_n,
            order="hbqs" if problem.causal else "qhbs",
            columns=lambda items: step_columns(problem, params, items, leads[items.sequence]),
        )
        declare_log_sum(program)
        phase = program.phase("attention", work, blocks=work.count, dynamic=True)
        count = params.tile_m // SQUAD_ROWS
        self.query, self.key, self.value = (
            _Feed(phase.ring(title, tensor, "smem", shape, slots), count)
            for title, tensor, shape, slots in (
                ("Q", "query", (params.tile_m, problem.head_dim), 1),
                ("K", "key", (self.keys, problem.head_dim), params.stages),
                ("V", "value", (self.keys, problem.v_dim), params.stages),
            )
        )
        self.consumers = [Consumer(phase, cost, number, SQUAD_ROWS, self.keys) for number in range(count)]
        phase.each_tile(self._issue)

    def _issue(self, tile: Tile) -> None:
        self._produce(tile)
        squads = [consumer.begin(tile) for consumer in self.consumers]
        for squad, full in zip(squads, self.query.full, strict=True):
            squad.wait(full)
        for step, masked in each_step(tile):
            for number, squad in enumerate(squads):
                self._consume(squad, number, step, self._span(tile, step), masked)
        for consumer, squad in zip(self.consumers, squads, strict=True):
            consumer.finish(squad)

    def _span(self, tile: Tile, step: Position) -> tuple[Position, int]:
        return step * self.keys - tile.column("lead"), self.keys

    def _produce(self, tile: Tile) -> None:
        producer, query, is_paged = tile.agent("producer"), self.query, bool(self.problem.page_size)
        producer.spend(self.cost("block_start_cycles") + self.cost("load_cycles"))
        producer.load(self.load, query.ring[0], m=(0, query.ring.shape[0]), signal=query.full)
        last = tile.column("steps") - 1
        with tile.loop(last + int(is_paged)) as step:
            producer.spend(self.cost("page_cycles") * is_paged)
            for feed in (self.key, self.value):
                self._fetch(producer, feed, step, self._span(tile, step))
        if not is_paged:
            self._copy_keys_by_hand(producer, last, self._span(tile, last))
            self._fetch(producer, self.value, last, self._span(tile, last))

    def _fetch(self, producer: Agent, feed: _Feed, step: Position, n: tuple[Position, int]) -> None:
        producer.wait(*feed.free)
        producer.spend(self.cost("load_cycles"))
        producer.load(self.load, feed.ring[step], n=n, signal=feed.full)

    def _copy_keys_by_hand(self, producer: Agent, step: Position, n: tuple[Position, int]) -> None:
        """The last K bypasses TME: the producer's warps meet, copy it with ordinary loads and meet again."""
        key = self.key
        producer.spend(self.cost("barrier_cycles"))
        producer.wait(*key.free)
        producer.spend(key.ring.slot_bytes / _WARP_COPY_BYTES * self.cost("warp_copy_cycles"))
        producer.load(self.load, key.ring[step], n=n)
        producer.drain(self.load)
        producer.spend(self.cost("barrier_cycles"))
        producer.signal(*key.full)

    def _consume(
        self, squad: Agent, number: int, step: Position, n: tuple[Position, int], masked: bool
    ) -> None:
        consumer, key, value = self.consumers[number], self.key, self.value
        m, softmax = consumer.m, consumer.softmax
        squad.wait(key.full[number])
        squad.spend(self.cost("step_cycles"))
        slots = (self.query.ring[0].at(m[0]), key.ring[step], softmax.scores)
        shape = (SQUAD_ROWS, min(self.keys, WIDEST_MMA), MMA_DEPTH)
        done = key.free[number]
        squad.mma(self.matrix, *slots, m=m, n=n, start="zero", instruction=shape, signal=done, label="Q K")
        squad.drain(self.matrix)
        consumer.weigh(squad, n[0], masked)
        squad.wait(value.full[number])
        slots, shape = (consumer.weights, value.ring[step], softmax.acc), (SQUAD_ROWS, WIDEST_MMA, MMA_DEPTH)
        squad.mma(self.matrix, *slots, m=m, n=n, instruction=shape, signal=value.free[number], label="P V")
        squad.drain(self.matrix)
