"""The cube core's two stages: Q K, and P V from zero."""

from simgemm.kernels.ascend.attention.handover import Held, ToCube, ToVectorCores, cache_of_recent
from simgemm.kernels.ascend.attention.plan import PAGE_KEYS, Plan, Step, Turns, each_step
from simgemm.kernels.ascend.cube.family import ACCUMULATOR_BYTES, padded
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Phase, Semaphore, Tile
from simgemm.program.agent import Span
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div, pieces

_SIDE = 128
"""Of an L0 tile."""
_SLOTS = 2
_UNIT_FLAG_BYTES = 512
_LATENT_LOAD_DEPTH = 192


class _Product:
    """One product's half of L0A, L0B and L0C.

    CATLASS passes the two halves back and forth between the products. Where a step has several L0 tiles,
    two slots of half the depth overlap the copies with the cube in the same way.
    """

    def __init__(
        self, phase: Phase[Attention], name: str, axes: tuple[str, str, str], rows: int, slots: int
    ) -> None:
        """`axes` are those of A, B and their product."""
        dtype, arch = phase.program.problem.dtype, phase.program.arch
        self._name, self._summed, self._across, self.depth = name, axes[0][1], axes[2][1], _SIDE // slots
        b_shape = (self.depth, _SIDE) if axes[1][0] == self._summed else (_SIDE, self.depth)
        self._a = phase.ring(f"L0A {name}", axes[0], "l0a", (rows, self.depth), slots, dtype=dtype)
        self._b = phase.ring(f"L0B {name}", axes[1], "l0b", b_shape, slots, dtype=dtype)
        slot_bytes = rows * _SIDE * ACCUMULATOR_BYTES
        slots = _SLOTS if 2 * _SLOTS * slot_bytes <= arch.capacity_bytes("l0c") else 1
        self._sums = phase.ring(f"L0C {name}", axes[2], "l0c", (rows, _SIDE), slots, dtype="f32")
        flags = slot_bytes // _UNIT_FLAG_BYTES if slots == 1 else 0
        self._summed_up = Semaphore(f"L0C {name} full", 0, "data", flags)
        self._sums_free = Semaphore(f"L0C {name} free", slots, "slot", flags)

    def sums(self, use: Position) -> Held:
        return Held(self._sums[use], [self._summed_up], [self._sums_free])

    def multiply(
        self,
        cube: Agent,
        operands: tuple[Held, Held],
        box: tuple[int, int, int],
        uses: tuple[Position, Position],
        opens: bool,
        closes: bool,
    ) -> None:
        """Add a `box` of rows, columns and depth. `uses` are of L0A and L0B, and of L0C."""
        (a, b), (rows, columns, depth), sums = operands, box, self._sums[uses[1]]
        for number, (start, length) in enumerate(pieces(depth, self.depth)):
            use, is_first, is_last = uses[0] + number, start == 0, start + length == depth
            spans: dict[str, Span] = {"m": (0, rows), self._across: (0, columns)}
            spans[self._summed] = (start, length)
            m, n, k, v = (spans.get(axis) for axis in "mnkv")
            for held, ring in ((a, self._a), (b, self._b)):
                slot = held.slot
                down = start * (slot.axes[0] == self._summed)
                wait = [*(a.full + b.full) * is_first, ring.free] * (ring is self._a)
                signal = held.free * is_last + [ring.full] * (ring is self._b)
                source = slot.at(slot.row + down, slot.column + start - down)
                cube.move("mte1", source, ring[use], m=m, n=n, k=k, v=v, wait=wait, signal=signal)
            cube.mma(
                "cube",
                self._a[use],
                self._b[use],
                sums,
                m=m,
                n=n,
                k=k,
                v=v,
                start="zero" if opens and is_first else "keep",
                wait=[self._b.full] + [self._sums_free] * (opens and is_first),
                signal=[self._a.free] + [self._summed_up] * (closes and is_last),
                label=self._name,
            )


class CubeStages:
    def __init__(
        self,
        phase: Phase[Attention],
        plan: Plan,
        rows: int,
        links: tuple[ToVectorCores, ToCube, ToVectorCores],
    ) -> None:
        self._program = phase.program
        self._problem = problem = phase.program.problem
        self._plan, self._turns, rows = plan, Turns("the cube core", plan), padded(rows)
        self._scores, self._weights, self._parts = links
        slots = 1 if plan.on_chip else _SLOTS
        self._qk = _Product(phase, "Q K", ("mk", "nk", "mn"), rows, slots)
        self._pv = _Product(phase, "P V", ("mn", "nv", "mv"), rows, slots)
        self._query = phase.ring("L1 Q", "query", "l1", (rows, problem.head_dim))
        depth = problem.head_dim if plan.reuses_keys else min(problem.head_dim, _LATENT_LOAD_DEPTH)
        slots = plan.lag + 1 if plan.reuses_keys else _SLOTS
        self._keys = self._values = phase.ring("L1 K", "key", "l1", (PAGE_KEYS, depth), slots)
        if not plan.reuses_keys:
            holds = "key" if problem.latent else "value"
            self._values = phase.ring("L1 V", holds, "l1", (PAGE_KEYS, min(problem.v_dim, _SIDE)), _SLOTS)

    def issue(self, tile: Tile) -> None:
        first, second, query = tile.agent("cube, Q K"), tile.agent("cube, P V"), self._query
        with self._turns.task(tile, first, second):
            # Q is free once the last task's copies from it have ended, and arrives before the first K.
            first.load("mte2", query[0], m=(0, padded(tile.m)), wait=query.free)
            for step in each_step(tile, self._plan):
                with self._turns.turn(first, is_first=True):
                    self._score(tile, first, step)
                with self._turns.turn(second, is_first=False):
                    self._weigh_values(tile, second, step)
            first.drain("mte1")
            first.signal(query.free)

    def _score(self, tile: Tile, cube: Agent, step: Step) -> None:
        keys, size, qk = self._keys, self._problem.head_dim, self._qk
        loads = list(pieces(size, keys.shape[1]))
        for page in range(step.pages):
            count, n = step.pages_before + page, (step.first_key + page * PAGE_KEYS, PAGE_KEYS)
            cube.spend(self._plan.cost("page_cycles") * bool(self._problem.page_size))
            for number, k in enumerate(loads):
                slot = keys[count * len(loads) + number]
                cube.load("mte2", slot, n=n, k=k, wait=keys.free, signal=keys.full)
                key = Held(slot, [keys.full], [keys.free] * (not self._plan.reuses_keys))
                operands, box = (Held(self._query[0].at(0, k[0]), [], []), key), (padded(tile.m), n[1], k[1])
                uses = (count * ceil_div(size, qk.depth) + k[0] // qk.depth, count)
                qk.multiply(cube, operands, box, uses, k is loads[0], k is loads[-1])
            columns = (page * PAGE_KEYS, PAGE_KEYS)
            self._scores.send(tile, cube, qk.sums(count), step.number, columns, page == step.pages - 1)

    def _weigh_values(self, tile: Tile, cube: Agent, step: Step) -> None:
        pv, slices = self._pv, list(pieces(self._problem.v_dim, _SIDE))
        weights: Held | None = None
        for number, v in enumerate(slices):
            sums = step.number * len(slices) + number
            for page in range(step.pages):
                count = step.pages_before * len(slices) + number * step.pages + page
                closes = page == step.pages - 1
                is_first, is_last = weights is None, closes and v is slices[-1]
                # The first V is on its way before the wait for P.
                values = self._fetch_values(cube, step, page, v, count, is_last)
                weights = weights or self._weights.fetch(tile, cube, step.number, step.pages * PAGE_KEYS)
                own = Held(
                    weights.slot.at(0, page * PAGE_KEYS), weights.full * is_first, weights.free * is_last
                )
                box, uses = (padded(tile.m), v[1], PAGE_KEYS), (count * (PAGE_KEYS // pv.depth), sums)
                pv.multiply(cube, (own, values), box, uses, page == 0, closes)
            self._parts.send(tile, cube, pv.sums(sums), step.number, v, v is slices[-1])

    def _fetch_values(
        self, cube: Agent, step: Step, page: int, v: tuple[int, int], use: Position, is_last: bool
    ) -> Held:
        ring, n = self._values, (step.first_key + page * PAGE_KEYS, PAGE_KEYS)
        if self._plan.reuses_keys:
            return Held(ring[step.number].at(0, v[0]).along("nv"), [], [ring.free] * is_last)
        k, cache = (v, cache_of_recent(self._program)) if self._problem.latent else (None, None)
        cube.load("mte2", ring[use], n=n, k=k, v=v, wait=ring.free, signal=ring.full, served_by=cache)
        return Held(ring[use].along("nv"), [ring.full], [ring.free])
