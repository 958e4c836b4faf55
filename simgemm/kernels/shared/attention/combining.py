"""Split keys: each part stores a normalised float32 output and its log sum, and a phase weighs them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.operators.attention import Attention
from simgemm.program import Function, Items, Program, Tensor, Tile, Work
from simgemm.program.agent import Span
from simgemm.support.integers import ceil_div

Weighing = Callable[[Array], Array]
"""From rows x parts of log sums, to each part's weight."""

_PARTS_IN_FLIGHT = 4


class Partials(NamedTuple):
    """Workspaces with a plane for each part."""

    output: Tensor
    log_sum: Tensor


def declare_partials(program: Program[Attention], parts: int) -> Partials:
    """After the work table, so that they are packed as the output is."""
    program.tensor("partial", "mv", "f32", planes=parts)
    program.tensor("log sum", "m1", "f32", planes=parts)
    return Partials(
        *(program.interleave(name, program.output.interleaved) for name in ("partial", "log sum"))
    )


def by_total_log_sum(log_sums: Array) -> Array:
    """FlashAttention-2: exp(a part's log sum - that of all)."""
    shares, top = _shares(log_sums)
    total = np.log(np.maximum(shares.sum(axis=1, keepdims=True), 1)) + top
    return np.asarray(np.exp(log_sums - total))


def by_reciprocal(log_sums: Array) -> Array:
    """FlashAttention-3: each part's share, times one over their sum."""
    shares, _ = _shares(log_sums)
    return np.asarray(shares * (1 / np.maximum(shares.sum(axis=1, keepdims=True), 1)))


def _shares(log_sums: Array) -> tuple[Array, Array]:
    top = log_sums.max(axis=1, keepdims=True)
    top = np.where(top == -np.inf, np.float32(0), top)
    return np.exp(log_sums - top), top


_ADD_WEIGHTED = Function("add part", lambda _, total, part, weight: fma(weight, part, total), 3)
_ADD_ROUNDED = Function("add part", lambda _, total, part, weight: total + weight * part, 3, 2)


class Unit(NamedTuple):
    """An agent with pipes and a buffer of its own."""

    name: str
    load: str
    vector: str
    store: str
    buffer: str


class _Rows(Work):
    """The rows of the sequences that have parts to combine."""

    def __init__(self, program: Program[Attention], rows: int, parts: Array) -> None:
        problem, self._packed = program.problem, program.output.interleaved
        self._queries, self._parts, self._rows = problem.lengths[0] * self._packed, parts, rows
        self._sequences, self._size = np.flatnonzero(parts), problem.v_dim
        self._grid = (
            len(self._sequences),
            problem.heads // self._packed,
            ceil_div(program.output.shape[0], rows),
        )
        self.count = int(np.prod(self._grid))

    def locate(self, positions: Array) -> Items:
        number, head, row = np.unravel_index(positions, self._grid)
        sequence, m0, ones = self._sequences[number], row * self._rows, np.ones_like(positions)
        m = np.minimum(self._queries[sequence] - m0, self._rows)
        batch, parts = sequence * self._grid[1] + head, self._parts[sequence]
        return Items(batch=batch, m0=m0, m=m, n=ones, k=ones, v=ones * self._size, parts=parts).only(m > 0)


def add_combining(
    program: Program[Attention],
    buffer: str,
    *,
    rows: int,
    parts: Array | None = None,
    weighing: Weighing = by_total_log_sum,
    fuses: bool = True,
    units: Sequence[Unit] = (),
    resident: int = 1,
    launches: bool = True,
    start_cycles: float = 0,
    tile_cycles: float = 0,
    part_cycles: float = 0,
) -> None:
    """In tiles of `rows` for each of a core's `units`, by default one with its usual pipes and `buffer`.

    `parts` has each sequence's count, or 0 if it wrote its output itself.
    """
    arch, problem, most = program.arch, program.problem, program.tensors["partial"].planes
    units = units or [
        Unit("combiner", arch.pipe_for("load"), arch.pipe_for("vector"), arch.pipe_for("store"), buffer)
    ]
    rows = min(rows, ceil_div(program.output.shape[0], len(units)))
    work = _Rows(program, rows * len(units), np.full(problem.batch, most) if parts is None else parts)
    phase = program.phase("combine", work, resident=resident, looks_ahead=True, launches=launches)
    weigh = Function("weigh parts", lambda _, log_sums: weighing(log_sums), 1, 4)
    add = _ADD_WEIGHTED if fuses else _ADD_ROUNDED

    def issuer(unit: Unit, m: Span, suffix: str) -> Callable[[Tile], None]:
        name, load, vector, store, held_in = unit
        weights = phase.ring(f"part weights{suffix}", "log sum", held_in, (rows, most))
        outputs = phase.ring(f"parts{suffix}", "partial", held_in, (rows, problem.v_dim), _PARTS_IN_FLIGHT)
        total = phase.ring(f"combined{suffix}", "output", held_in, (rows, problem.v_dim), dtype="f32")[0]
        every = weights[0].along("mn")

        def issue(tile: Tile) -> None:
            agent, count = tile.agent(name), tile.column("parts")
            agent.spend(tile_cycles + start_cycles * tile.first)
            agent.vector(vector, "minus infinity", [], every, m=m, n=(0, most))
            agent.drain(vector)
            with tile.loop(count) as part:
                agent.load(load, weights[0].at(column=part), m=m, plane=part)
            agent.vector(vector, "zero", [], total, m=m)
            agent.drain(load)
            agent.vector(vector, weigh, [every], every, m=m, n=(0, most))
            with tile.loop(count) as part:
                agent.spend(part_cycles)
                agent.load(load, outputs[part], m=m, plane=part, wait=outputs.free, signal=outputs.full)
                reads = [total, outputs[part], weights[0].at(column=part)]
                agent.vector(vector, add, reads, total, m=m, wait=outputs.full, signal=outputs.free)
            agent.drain(vector)
            agent.store(store, total, m=m)
            agent.drain(store)

        return issue

    if len(units) == 1:
        phase.each_tile(issuer(units[0], None, ""))
        return
    issuers = [issuer(unit, (number * rows, rows), f" {number}") for number, unit in enumerate(units)]

    def issue_all(tile: Tile) -> None:
        for issue in issuers:
            issue(tile)

    phase.each_tile(issue_all)
