"""MLA's block: a producer, a squad that transposes the latent keys into values, and one consumer."""

from collections.abc import Callable

from simgemm.kernels.mthreads.attention.consumer import (
    MMA_DEPTH,
    WIDEST_MMA,
    Consumer,
    declare_log_sum,
    each_step,
)
from simgemm.kernels.mthreads.attention.family import PAGE_KEYS, ProgramParams, step_columns
from simgemm.kernels.shared.attention.limits import LATENT_SIZES
from simgemm.kernels.shared.attention.work import QueryTiles
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Program, Ring, Semaphore, Slot, Tile
from simgemm.program.index import Position

_HEAD_DIM, _V_DIM = LATENT_SIZES
_HALF, _ROTARY = _V_DIM // 2, _HEAD_DIM - _V_DIM
_SLOTS = 2


class LatentSquads:
    def __init__(
        self, program: Program[Attention], params: ProgramParams, cost: Callable[[str], float]
    ) -> None:
        problem, arch = program.problem, program.arch
        self.cost, self.is_paged, self.m = cost, bool(problem.page_size), (0, params.tile_m)
        self.load, self.move = arch.pipe_for("load"), arch.pipe_for("move")
        self.matrix = arch.matrix_pipe(problem.dtype)
        work = QueryTiles(
            program,
            params.tile_m,
            PAGE_KEYS,
            packed=problem.group,
            columns=lambda items: step_columns(problem, params, items, items.m * 0),
        )
        declare_log_sum(program)
        phase = program.phase("attention", work, blocks=work.count, dynamic=True)
        self.query = phase.ring("Q", "query", "smem", (params.tile_m, _HEAD_DIM))[0]
        self.latent = phase.ring("latent", "key", "smem", (PAGE_KEYS, _HALF), _SLOTS)
        self.rotary = phase.ring("rotary", "key", "smem", (PAGE_KEYS, _ROTARY), _SLOTS)
        self.value = phase.ring("V", "key", "smem", (PAGE_KEYS, _HALF), _SLOTS)
        self.in_transit = phase.ring("V in transit", "key", "registers", (PAGE_KEYS, _HALF))[0]
        # The transposer's own pair: a latent slot needs a release from it and from the consumer.
        self.to_transpose = Semaphore("latent to transpose", 0, "data")
        self.transposed = Semaphore("latent transposed", _SLOTS, "slot")
        self.consumer = Consumer(phase, cost, 0, params.tile_m, PAGE_KEYS)
        phase.each_tile(self._issue)

    def _issue(self, tile: Tile) -> None:
        producer, pages = tile.agent("producer"), tile.column("steps")
        producer.spend(self.cost("block_start_cycles"))
        self._produce(producer, 0, with_query=True)
        with tile.loop(pages - 1) as before:
            self._produce(producer, before + 1, with_query=False)
        with tile.loop(pages) as page:
            self._transpose(tile.agent("transposer"), page)
        squad = self.consumer.begin(tile)
        for step, masked in each_step(tile):
            self._consume(squad, step, masked)
        self.consumer.finish(squad)

    def _pieces(self, page: Position) -> list[tuple[Ring, Slot, tuple[int, int]]]:
        """Each with its span of a key: the two latent halves, then the rotary part."""
        halves = [(self.latent, self.latent[page * 2 + half], (half * _HALF, _HALF)) for half in range(2)]
        return [*halves, (self.rotary, self.rotary[page], (_V_DIM, _ROTARY))]

    def _produce(self, producer: Agent, page: Position, with_query: bool) -> None:
        producer.spend(self.cost("page_cycles") * self.is_paged)
        for ring, slot, k in self._pieces(page):
            is_latent = ring is self.latent
            producer.wait(ring.free, *[self.transposed] * is_latent)
            producer.spend(self.cost("load_cycles") * (1 + with_query))
            if with_query:
                producer.load(self.load, self.query.at(0, k[0]), m=self.m, k=k)
            full = [ring.full, *[self.to_transpose] * is_latent]
            producer.load(self.load, slot, n=(page * PAGE_KEYS, PAGE_KEYS), k=k, signal=full)

    def _transpose(self, squad: Agent, page: Position) -> None:
        n = (page * PAGE_KEYS, PAGE_KEYS)
        for _, slot, k in self._pieces(page)[:2]:
            squad.wait(self.value.free, self.to_transpose)
            squad.move(self.move, slot, self.in_transit, n=n, k=k, signal=self.transposed)
            squad.drain(self.move)
            squad.move(self.move, self.in_transit, self.value[slot.use], n=n, k=k, signal=self.value.full)

    def _consume(self, squad: Agent, page: Position, masked: bool) -> None:
        consumer, m, n = self.consumer, self.m, (page * PAGE_KEYS, PAGE_KEYS)
        for ring, slot, k in self._pieces(page):
            squad.wait(ring.full)
            squad.spend(self.cost("step_cycles"))
            squad.mma(
                self.matrix,
                self.query.at(0, k[0]),
                slot,
                consumer.softmax.scores,
                m=m,
                n=n,
                k=k,
                start="keep" if k[0] else "zero",
                instruction=(m[1], PAGE_KEYS, MMA_DEPTH),
                signal=ring.free,
                label="Q K",
            )
            squad.drain(self.matrix)
        consumer.weigh(squad, n[0], masked)
        for _, slot, v in self._pieces(page)[:2]:
            squad.wait(self.value.full)
            slots = (consumer.weights, self.value[slot.use].along("nv"), consumer.softmax.acc.at(0, v[0]))
            shape = (m[1], WIDEST_MMA, MMA_DEPTH)
            squad.mma(self.matrix, *slots, m=m, n=n, v=v, instruction=shape, label="P V")
        squad.drain(self.matrix)
        squad.signal(self.value.free, self.value.free)
