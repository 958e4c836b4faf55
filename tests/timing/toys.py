"""Small programs on `toy`, whose times can be worked out by hand.

A 32 x 32 tile of f16 is 2,048 bytes. It takes 32 cycles on a copy pipe and on the memory, which adds
100 cycles of latency. A 32 x 32 x 32 mma takes 128 cycles, and a vector op on a tile takes 32.
"""

import numpy as np

from simgemm.arch import Arch, load_arch, with_changes
from simgemm.engine import run_program
from simgemm.operators.gemm import Problem
from simgemm.program import Program, TileGrid, WorkList

COLUMNS = (
    "issue",
    "start",
    "release",
    "end",
    "template",
    "tile",
    "iteration",
    "waited_for",
    "reason",
    "limit",
    "core",
)


def differences(one, other):
    """The columns in which two traces differ at all."""
    return [name for name in COLUMNS if not np.array_equal(getattr(one, name), getattr(other, name))]


def toy(changes=None, **nearer_levels):
    """`toy` with some numbers changed, and with more levels between its cores and its memory."""
    table = load_arch("toy").model_dump()
    return with_changes(Arch.model_validate(table | {"memory": nearer_levels | table["memory"]}), changes)


def cache(capacity_bytes, **more):
    """A level so fast that it shows only in what it keeps from the memory."""
    return {"bytes_per_cycle": 1 << 20, "capacity_bytes": capacity_bytes} | more


def depths(*ks):
    """Tiles whose one mma takes 4 cycles for each step of k."""
    return WorkList({"m0": 32 * at, "m": 32, "n": 32, "k": k} for at, k in enumerate(ks))


class Bench:
    """One phase of 32 x 32 x 32 tiles, with an op of each kind to hand."""

    def __init__(self, arch=None, tiles=1, work=None, k=32, **placement):
        self.program = Program(Problem(m=32 * tiles, n=32, k=k), arch or toy())
        self.add_phase(work or TileGrid((32 * tiles, 32, k), (32, 32)), **placement)

    def add_phase(self, work, **placement):
        self.phase = self.program.phase("test", work, **placement)
        self.a = self.phase.ring("A", "a", "sram", (32, 32))
        self.b = self.phase.ring("B", "b", "sram", (32, 32))
        self.d = self.phase.ring("D", "d", "acc", (32, 32))

    def load(self, agent, **options):
        agent.load("load", self.a[0], **{"k": (0, 32)} | options)

    def mma(self, agent, **options):
        agent.mma("matrix", self.a[0], self.b[0], self.d[0], **{"k": (0, 32)} | options)

    def vector(self, agent, **options):
        agent.vector("vector", "copy", [self.d[0]], self.d[0], **options)

    def store(self, agent, **options):
        agent.store("store", self.d[0], **options)

    def run(self, issue, fold=False):
        self.phase.each_tile(issue)
        trace = run_program(self.program, fold, "simpy")
        assert differences(trace, run_program(self.program, fold, "compiled")) == []
        return trace

    def repeat(self, op, count=1, **options):
        """The trace of one agent that issues the same op `count` times for each tile."""

        def issue(tile):
            for _ in range(count):
                op(tile.agent(), **options)

        return self.run(issue)
