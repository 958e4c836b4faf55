"""The ops of one tile on a cube core: MTE2 fills L1, MTE1 fills L0, the cube multiplies, FixPipe stores.

K is walked in rounds. A round is the shortest stretch after which the loads of A, B and their scales all
start afresh, so that every whole round issues the same ops.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from math import gcd, lcm
from typing import Any, Literal

from simgemm.kernels.ascend.cube.family import ACCUMULATOR_BYTES, CubeParams, fractal_width, k_step, padded
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.program import Agent, Phase, Ring, Semaphore, Slot, Tensor, Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div, pieces, round_up

_UNIT_FLAG_BYTES = 512
_L1_LAYOUTS = {"row": "fractal-nz", "column": "fractal-zn"}


@dataclass(frozen=True)
class Policy:
    """Where the kernels differ."""

    unit_flag: bool
    tile_k_b: int
    loads_per_scale_load: int = 1
    loads_ahead: int = 0
    """How many rounds before their use the loads are issued."""
    shares_flags: bool = False
    """Whether one flag frees both A's slot and B's."""

    def round_k(self, tile_k: int) -> int:
        return lcm(tile_k, self.tile_k_b) * self.loads_per_scale_load


@dataclass(frozen=True)
class _Path:
    """One tensor's way to the cube."""

    l1: Ring
    l0: Ring
    depth: int
    """The steps of k in one L1 slot."""

    def l1_slot(self, use: Position, offset: int) -> Slot:
        tensor = self.l1.holds
        if tensor.axes == "mk":
            return self.l1[use].at(0, offset // tensor.groups[1])
        return self.l1[use].at(offset // tensor.groups[0], 0)


@dataclass(frozen=True)
class _Operand:
    data: _Path
    scales: _Path | None
    l1_waits: list[Semaphore]
    l1_frees: list[Semaphore]
    l0_waits: list[Semaphore]


@dataclass(frozen=True)
class _Round:
    number: Position
    """Its place in the order of issue."""
    start: Position
    depth: int
    short_by: int
    """The steps of k that the rounds before it lacked."""


class CubeSchedule:
    """Reserves a phase's rings and issues its tiles. A tile's variant is the round at which it starts."""

    def __init__(
        self, phase: Phase, params: CubeParams, policy: Policy, target: Tensor | None = None
    ) -> None:
        self.phase, self.params, self.policy, self.target = phase, params, policy, target
        self.problem, arch = phase.program.problem, phase.program.arch
        self.round_k = policy.round_k(params.tile_k)
        self.chunk_k = gcd(params.tile_k, policy.tile_k_b)
        self.m, self.n = padded(params.tile_m), padded(params.tile_n)

        # The generation with scale buffers also turned L0A from ZZ to NZ.
        l0a_layout = "fractal-nz" if "l0a_mx" in arch.buffers else "fractal-zz"
        a, scales_a = self._paths("a", params.tile_k, self.problem.layout_a, l0a_layout)
        b, scales_b = self._paths("b", policy.tile_k_b, self.problem.layout_b, "fractal-zn")
        if policy.shares_flags and a.depth == b.depth:
            l1_flags = [([a.l1.free], []), ([], [a.l1.free])]
        else:
            l1_flags = [([a.l1.free], [a.l1.free]), ([b.l1.free], [b.l1.free])]
        self.a = _Operand(a, scales_a, *l1_flags[0], [a.l0.free])
        self.b = _Operand(b, scales_b, *l1_flags[1], [] if policy.shares_flags else [b.l0.free])

        self.bias = None
        if self.problem.has_bias:
            tables = 2 if 2 * self.n * ACCUMULATOR_BYTES <= arch.capacity_bytes("bias_table") else 1
            in_l1 = phase.ring("L1 bias", "bias", "l1", (1, self.n), params.stages)
            self.bias = _Path(in_l1, phase.ring("bias table", "bias", "bias_table", (1, self.n), tables), 0)

        self.l0c = phase.ring(
            "L0C", "d", "l0c", (self.m, self.n), params.l0c_stages, dtype=self.problem.acc_dtype
        )
        flags = self.l0c.slot_bytes // _UNIT_FLAG_BYTES if policy.unit_flag else 0
        self.l0c_full = Semaphore("L0C full", 0, "data", flags)
        self.l0c_free = Semaphore("L0C free", params.l0c_stages, "slot", flags)
        phase.each_tile(self._issue)

    def _paths(self, name: str, depth: int, layout: str, l0_layout: str) -> tuple[_Path, _Path | None]:
        """The rings of an operand, and of its scales if it has any."""
        ring, params, title = self.phase.ring, self.params, name.upper()

        def shape(k: int) -> tuple[int, int]:
            return (self.m, k) if name == "a" else (k, self.n)

        l1 = ring(
            f"L1 {title}", name, "l1", shape(depth), params.stages, layout=_L1_LAYOUTS.get(layout, layout)
        )
        l0 = ring(f"L0{title}", name, f"l0{name}", shape(params.l0_k), params.l0_stages, layout=l0_layout)
        data = _Path(l1, l0, depth)
        if not (group := FORMATS[self.problem.dtype].block):
            return data, None
        depth *= self.policy.loads_per_scale_load
        scale = f"scale_{name}"
        l1 = ring(f"L1 scale {title}", scale, "l1", shape(depth // group), params.stages)
        l0 = ring(f"L0 scale {title}", scale, f"l0{name}_mx", shape(params.l0_k // group), params.l0_stages)
        return data, _Path(l1, l0, depth)

    def _issue(self, tile: Tile) -> None:
        scalar, ahead = tile.agent("scalar"), self.policy.loads_ahead
        rounds = ceil_div(tile.k, self.round_k)
        preloaded = self.phase.looks_ahead and not tile.first
        for number in range(int(preloaded), min(ahead, rounds)):
            self._load(scalar, self._round(tile.k, tile.variant, number), 0)
        # Between two cuts, every round issues the same ops one round further on.
        wrap = rounds - tile.variant
        special = (wrap - 1, wrap) if tile.k % self.round_k else (wrap,)
        cuts = {0, 1, rounds - ahead, rounds - 1, rounds, *special, *(number - ahead for number in special)}
        for first, stop in pairwise(sorted(cut for cut in cuts if 0 <= cut <= rounds)):
            with tile.loop(stop - first) if stop - first > 1 else nullcontext(0) as counter:
                if ahead and first + ahead < rounds:
                    self._load(scalar, self._round(tile.k, tile.variant, first + ahead, counter), 0)
                if stop == rounds and tile.next:
                    coming = self._round(tile.next.k, tile.next.variant, 0)
                    self._load(scalar, _Round(rounds, coming.start, coming.depth, 0), 0, for_next_tile=True)
                self._multiply(
                    tile, self._round(tile.k, tile.variant, first, counter), first == 0, stop == rounds
                )
        scalar.store("fixpipe", self.l0c[0], target=self.target, wait=[self.l0c_full], signal=[self.l0c_free])

    def _round(self, k: int, variant: int, number: int, counter: Position = 0) -> _Round:
        rounds = ceil_div(k, self.round_k)
        start = (number + variant) % rounds * self.round_k
        short_by = rounds * self.round_k - k if number + variant >= rounds else 0
        return _Round(
            counter + number, counter * self.round_k + start, min(self.round_k, k - start), short_by
        )

    def _l1_use(self, path: _Path, turn: _Round, offset: int) -> Position:
        return turn.number * (self.round_k // path.depth) - turn.short_by // path.depth + offset // path.depth

    def _slices(self, depth: int) -> int:
        chunks, rest = divmod(depth, self.chunk_k)
        return chunks * ceil_div(self.chunk_k, self.params.l0_k) + ceil_div(rest, self.params.l0_k)

    def _load(
        self, scalar: Agent, turn: _Round, offset: int, with_bias: bool = False, for_next_tile: bool = False
    ) -> None:
        """Issue the loads that start at this offset in the round. Scales and bias use the data's flags."""
        for operand in (self.a, self.b):
            copies = [
                (
                    path.l1[self._l1_use(path, turn, offset)],
                    (turn.start + offset, min(path.depth, turn.depth - offset)),
                )
                for path in (operand.data, operand.scales)
                if path and offset % path.depth == 0
            ]
            if with_bias and self.bias and operand is self.b:
                copies.append((self.bias.l1[0], (0, 1)))
            for at, (slot, k) in enumerate(copies, 1):
                wait = operand.l1_waits if at == 1 else []
                signal = [operand.data.l1.full] if at == len(copies) else []
                scalar.load("mte2", slot, k=k, wait=wait, signal=signal, for_next_tile=for_next_tile)

    def _multiply(self, tile: Tile, turn: _Round, opens_tile: bool, closes_tile: bool) -> None:
        scalar, problem = tile.agent("scalar"), self.problem
        # An axis that is contiguous in global memory is copied in whole fractal rows.
        m_step = fractal_width(problem) if problem.layout_a == "column" else FRACTAL_ROWS
        n_step = fractal_width(problem) if problem.layout_b == "row" else FRACTAL_ROWS
        m = (0, min(self.m, padded(round_up(tile.m, m_step))))
        n = (0, min(self.n, padded(round_up(tile.n, n_step))))
        whole = self._slices(self.round_k)
        use = turn.number * whole - (whole - self._slices(self.round_k - turn.short_by))
        for chunk, chunk_depth in pieces(turn.depth, self.chunk_k):
            if not self.policy.loads_ahead:
                self._load(scalar, turn, chunk, with_bias=opens_tile and not chunk)
            for within, depth in pieces(chunk_depth, self.params.l0_k):
                offset = chunk + within
                box = {"m": m, "n": n, "k": (turn.start + offset, round_up(depth, k_step(problem)))}
                opens = opens_tile and not offset
                for operand in (self.a, self.b):
                    self._move(scalar, operand, turn, offset, depth, use, box, opens)
                self._mmad(scalar, use, box, opens, closes_tile and offset + depth == turn.depth)
                use += 1

    def _move(
        self,
        scalar: Agent,
        operand: _Operand,
        turn: _Round,
        offset: int,
        depth: int,
        use: Position,
        box: dict[str, Any],
        opens_tile: bool,
    ) -> None:
        """Copy one slice of an operand to L0, with what goes beside it."""
        data, end = operand.data, offset + depth
        copies: list[tuple[Slot, Slot, list[Semaphore]]] = [
            (path.l1_slot(self._l1_use(path, turn, offset), offset % path.depth), path.l0[use], [])
            for path in (data, operand.scales)
            if path
        ]
        if opens_tile and self.bias and operand is self.b:
            copies.append((self.bias.l1[0], self.bias.l0[0], [self.bias.l0.free]))
        waits = operand.l0_waits + ([data.l1.full] if offset % data.depth == 0 else [])
        signals = [data.l0.full] if operand is self.b else []
        signals += operand.l1_frees if end % data.depth == 0 or end == turn.depth else []
        for at, (source, into, own_waits) in enumerate(copies, 1):
            wait, signal = waits if at == 1 else own_waits, signals if at == len(copies) else []
            scalar.move("mte1", source, into, wait=wait, signal=signal, **box)

    def _mmad(
        self, scalar: Agent, use: Position, box: dict[str, Any], opens_tile: bool, closes_tile: bool
    ) -> None:
        a, b = self.a, self.b
        wait, signal = [b.data.l0.full], [*b.l0_waits, *a.l0_waits]
        start: Literal["zero", "keep"] | Slot = "keep"
        if opens_tile:
            wait.append(self.l0c_free)
            start = self.bias.l0[0] if self.bias else "zero"
            signal += [self.bias.l0.free] if self.bias else []
        if closes_tile:
            signal.append(self.l0c_full)
        scales = (a.scales.l0[use], b.scales.l0[use]) if a.scales and b.scales else None
        slots = (a.data.l0[use], b.data.l0[use], self.l0c[0])
        scalar.mma("cube", *slots, start=start, scales=scales, wait=wait, signal=signal, **box)
