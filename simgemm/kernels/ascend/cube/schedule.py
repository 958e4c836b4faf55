"""The ops of one tile on a cube core: MTE2 fills L1, MTE1 fills L0, the cube multiplies, FixPipe stores."""

from dataclasses import replace
from itertools import product
from math import gcd
from typing import Any, Literal

from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.feeds import Feed, Policy, ResidentFeed, Visit
from simgemm.kernels.ascend.cube.outlet import Outlet
from simgemm.kernels.ascend.cube.rounds import Round, Turn, counted_turns, fixed_round, fixed_turns
from simgemm.kernels.ascend.cube.tile_table import Role, TileTable, Variant
from simgemm.kernels.ascend.cube.widening import WidenedFeed
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.program import Agent, Phase, Semaphore, Slot, Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div, pieces, round_up

_UNIT_FLAG_BYTES = 512


class CubeSchedule:
    """Reserves a phase's rings and issues its tiles.

    Unless the work is a `TileTable`, a tile's variant is the round at which it starts.
    """

    def __init__(self, phase: Phase, params: family.CubeParams, policy: Policy, outlet: Outlet) -> None:
        self.phase, self.params, self.policy, self.outlet = phase, params, policy, outlet
        self.problem, arch = phase.program.problem, phase.program.arch
        self.chunk_k = gcd(params.tile_k, policy.tile_k_b)
        self.m, self.n = family.padded(params.tile_m), family.padded(params.tile_n)
        self.a, self.b = self._feed("a"), self._feed("b")
        if policy.shares_flags and type(self.a) is type(self.b) is Feed and params.tile_k == policy.tile_k_b:
            self.a.frees, self.b.waits, self.b.frees = [], [], self.a.frees
        self.l0_frees = [self.a.data.l0.free] + ([] if policy.shares_flags else [self.b.data.l0.free])

        self.has_bias = family.adds_bias_in_cube(self.problem)
        if self.has_bias:
            tables = 2 if 2 * self.n * family.ACCUMULATOR_BYTES <= arch.capacity_bytes("bias_table") else 1
            self.l1_bias = phase.ring("L1 bias", "bias", "l1", (1, self.n), params.stages)
            self.bias_table = phase.ring("bias table", "bias", "bias_table", (1, self.n), tables)

        shape = (self.m, self.n)
        self.l0c = phase.ring("L0C", "d", "l0c", shape, params.l0c_stages, dtype=self.problem.acc_dtype)
        flags = self.l0c.slot_bytes // _UNIT_FLAG_BYTES if policy.unit_flag else 0
        self.l0c_full = Semaphore("L0C full", 0, "data", flags)
        self.l0c_free = Semaphore("L0C free", params.l0c_stages, "slot", flags)
        outlet.reserve(phase, self.l0c, self.l0c_full, self.l0c_free)
        phase.each_tile(self._issue)

    def _feed(self, name: str) -> Feed:
        if name == "b" and family.converts_b(self.problem):
            return WidenedFeed(self.phase, self.params, self.policy, self.outlet.vectors)
        kind = ResidentFeed if name in self.policy.resident else Feed
        return kind(self.phase, name, self.params, self.policy)

    def _variant(self, number: int) -> Variant:
        work = self.phase.work
        return work.variants[number] if isinstance(work, TileTable) else Variant(number)

    def _issue(self, tile: Tile) -> None:
        variant = self._variant(tile.variant)
        if variant.role not in (Role.REDUCTION, Role.EMPTY):
            self._walk(Visit(tile, variant, tile.agent("preloader" if self.policy.loads_apart else "scalar")))
        self.outlet.issue(tile, variant)

    def _walk(self, visit: Visit) -> None:
        (tile, variant, loader), policy, round_k = visit, self.policy, self.policy.round_k
        if self.has_bias and not variant.skips_bias:
            loader.load("mte2", self.l1_bias[0], wait=self.l1_bias.free, signal=self.l1_bias.full)
        self.a.begin(visit)
        self.b.begin(visit)
        if policy.counts_rounds:
            for turn in counted_turns(tile, round_k, variant, policy.shuffles):
                self._multiply(visit, turn)
            return
        preloaded = policy.preloads and not tile.first
        for number in range(int(preloaded), min(policy.loads_ahead, ceil_div(tile.k, round_k))):
            self._load(visit, fixed_round(tile.k, round_k, variant.start, number))
        for turn in fixed_turns(tile, round_k, variant.start, policy.loads_ahead):
            if turn.ahead:
                self._load(visit, turn.ahead)
            if turn.closes and policy.preloads and tile.next:
                coming = fixed_round(tile.next.k, round_k, self._variant(tile.next.variant).start, 0)
                self._load(visit, replace(coming, number=ceil_div(tile.k, round_k)), for_next_tile=True)
            self._multiply(visit, turn)

    def _load(self, visit: Visit, turn: Round, for_next_tile: bool = False) -> None:
        for offset in range(0, turn.depth, self.chunk_k):
            self.a.load(visit, turn, offset, for_next_tile)
            self.b.load(visit, turn, offset, for_next_tile)

    def _slices(self, depth: int) -> int:
        chunks, rest = divmod(depth, self.chunk_k)
        return chunks * ceil_div(self.chunk_k, self.params.l0_k) + ceil_div(rest, self.params.l0_k)

    def _base_blocks(self, tile: Tile) -> list[dict[str, Any]]:
        """An axis that is contiguous in global memory is copied in whole fractal rows."""
        problem, params = self.problem, self.params
        m_step = family.fractal_width(problem) if problem.layout_a == "column" else FRACTAL_ROWS
        n_step = family.fractal_width(problem) if problem.layout_b == "row" else FRACTAL_ROWS
        down = pieces(min(self.m, family.padded(round_up(tile.m, m_step))), family.padded(params.l0_m))
        across = pieces(min(self.n, family.padded(round_up(tile.n, n_step))), family.padded(params.l0_n))
        return [{"m": m, "n": n} for m, n in product(down, across)]

    def _multiply(self, visit: Visit, turn: Turn) -> None:
        own, round_k, blocks = turn.round, self.policy.round_k, self._base_blocks(visit.tile)
        whole = self._slices(round_k)
        use = (own.number * whole - (whole - self._slices(round_k - own.short_by))) * len(blocks)
        for chunk, chunk_depth in pieces(own.depth, self.chunk_k):
            if not self.policy.loads_ahead:
                self.a.load(visit, own, chunk)
                self.b.load(visit, own, chunk)
            for within, depth in pieces(chunk_depth, self.params.l0_k):
                offset, end = chunk + within, chunk + within + depth
                k = (own.start + offset, round_up(depth, family.k_step(self.problem)))
                opens, closes = turn.opens and not offset, turn.closes and end == own.depth
                for block in blocks:
                    is_first, is_last, box = block is blocks[0], block is blocks[-1], block | {"k": k}
                    for feed in (self.a, self.b):
                        wait = feed.awaited(visit, offset, opens) if is_first else []
                        signal = feed.freed(visit, end, end == own.depth, closes) if is_last else []
                        self._move(visit, feed, own, offset, use, box, wait, signal)
                    self._mmad(visit, use, box, opens, is_first, is_last, closes)
                    use += 1

    def _move(
        self,
        visit: Visit,
        feed: Feed,
        turn: Round,
        offset: int,
        use: Position,
        box: dict[str, Any],
        wait: list[Semaphore],
        signal: list[Semaphore],
    ) -> None:
        """Copy one slice of an operand to L0, with its scales."""
        scalar, side = visit.tile.agent("scalar"), box["m" if feed is self.a else "n"][0]
        wait = [feed.data.l0.free] * (feed.data.l0.free in self.l0_frees) + wait
        signal = [feed.data.l0.full] * (feed is self.b) + signal
        for path in feed.paths:
            scalar.move(
                "mte1",
                feed.source(visit, path, turn, offset, side),
                path.l0[use],
                wait=wait if path is feed.data else [],
                signal=signal if path is feed.paths[-1] else [],
                **box,
            )

    def _mmad(
        self,
        visit: Visit,
        use: Position,
        box: dict[str, Any],
        opens_tile: bool,
        is_first: bool,
        is_last: bool,
        closes_tile: bool,
    ) -> None:
        """`is_first` and `is_last` are among the tile's base blocks."""
        a, b, scalar = self.a, self.b, visit.tile.agent("scalar")
        wait, signal = [b.data.l0.full], self.l0_frees[::-1]
        start: Literal["zero", "keep"] | Slot = "zero" if opens_tile else "keep"
        if opens_tile and self.has_bias and not visit.variant.skips_bias:
            start = self.bias_table[0].at(0, box["n"][0])
            if is_first:
                self._move_bias(scalar)
                wait.append(self.bias_table.full)
            signal += [self.bias_table.free] * is_last
        wait += [self.l0c_free] * (opens_tile and is_first)
        signal += [self.l0c_full] * (closes_tile and is_last)
        scales = (a.scales.l0[use], b.scales.l0[use]) if a.scales and b.scales else None
        slots = (a.data.l0[use], b.data.l0[use], self.l0c[0].at(box["m"][0], box["n"][0]))
        scalar.mma("cube", *slots, start=start, scales=scales, wait=wait, signal=signal, **box)

    def _move_bias(self, scalar: Agent) -> None:
        source, table = self.l1_bias, self.bias_table
        wait, signal = [source.full, table.free], [source.free, table.full]
        scalar.move("mte1", source[0], table[0], n=(0, self.n), wait=wait, signal=signal)
