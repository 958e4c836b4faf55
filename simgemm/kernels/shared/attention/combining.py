"""Split keys: each part stores a normalised float32 output and its log sum, and a phase weighs them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.operators.attention import Attention
from simgemm.program import Function, Items, Program, Tensor, Tile, Work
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
    load_pipe: str | None = None,
    resident: int = 1,
    launches: bool = True,
    start_cycles: float = 0,
    tile_cycles: float = 0,
    part_cycles: float = 0,
) -> None:
    """In tiles of `rows`. `parts` has each sequence's count, or 0 if it wrote its output itself."""
    arch, problem, most = program.arch, program.problem, program.tensors["partial"].planes
    load, vector, store = load_pipe or arch.pipe_for("load"), arch.pipe_for("vector"), arch.pipe_for("store")
    rows = min(rows, program.output.shape[0])
    work = _Rows(program, rows, np.full(problem.batch, most) if parts is None else parts)
    phase = program.phase("combine", work, resident=resident, looks_ahead=True, launches=launches)
    weights = phase.ring("part weights", "log sum", buffer, (rows, most))
    outputs = phase.ring("parts", "partial", buffer, (rows, problem.v_dim), _PARTS_IN_FLIGHT)
    total = phase.ring("combined", "output", buffer, (rows, problem.v_dim), dtype="f32")[0]
    weigh, every = (
        Function("weigh parts", lambda _, log_sums: weighing(log_sums), 1, 4),
        weights[0].along("mn"),
    )

    def issue(tile: Tile) -> None:
        agent, count = tile.agent("combiner"), tile.column("parts")
        agent.spend(tile_cycles + start_cycles * tile.first)
        agent.vector(vector, "minus infinity", [], every, n=(0, most))
        agent.drain(vector)
        with tile.loop(count) as part:
            agent.load(load, weights[0].at(column=part), plane=part)
        agent.vector(vector, "zero", [], total)
        agent.drain(load)
        agent.vector(vector, weigh, [every], every, n=(0, most))
        with tile.loop(count) as part:
            agent.spend(part_cycles)
            agent.load(load, outputs[part], plane=part, wait=outputs.free, signal=outputs.full)
            reads = [total, outputs[part], weights[0].at(column=part)]
            agent.vector(vector, _ADD_WEIGHTED, reads, total, wait=outputs.full, signal=outputs.free)
        agent.drain(vector)
        agent.store(store, total)
        agent.drain(store)

    phase.each_tile(issue)
