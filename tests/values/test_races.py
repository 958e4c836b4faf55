"""A small kernel with one wait left out at a time: each gap must show as a race, with or without data."""

import numpy as np
import pytest

import simgemm
from simgemm.program import Semaphore, TileGrid

SIZES = {"arch": "toy", "m": 32, "n": 16, "k": 96}
STEPS = 6


def kernel_without(gap, order):
    """A ring of two slots, ordered by flags on the ops or by the agent's own waits."""

    def unless(name, *semaphores):
        return [] if gap == name else semaphores

    class Gapped(simgemm.Kernel):
        def build(self, program):
            phase = program.phase("gemm", TileGrid((32, 16, 96), (16, 16)))
            a, b = (phase.ring(name.upper(), name, "sram", (16, 16), 2) for name in "ab")
            acc = phase.ring("acc", "d", "acc", (16, 16), dtype="f32")

            def flags(tile):
                agent = tile.agent()
                for step in range(STEPS):
                    k = (16 * step, 16)
                    agent.load("load", a[step], k=k, wait=unless("free", a.free))
                    agent.load("load", b[step], k=k, signal=[a.full])
                    wait = [*unless("full", a.full), *(unless("acc free", acc.free) if step == 0 else [])]
                    signal = [a.free, acc.full] if step == STEPS - 1 else [a.free]
                    start = "keep" if step else "zero"
                    agent.mma("matrix", a[step], b[step], acc[0], k=k, start=start, wait=wait, signal=signal)
                agent.store("store", acc[0], wait=unless("acc full", acc.full), signal=[acc.free])

            def drains(tile):
                agent = tile.agent()
                for step in range(STEPS):
                    k = (16 * step, 16)
                    agent.drain("matrix", 2 if gap == "free" else 1)
                    agent.load("load", a[step], k=k)
                    agent.load("load", b[step], k=k)
                    agent.drain("load", 1 if gap == "full" else 0)
                    agent.mma("matrix", a[step], b[step], acc[0], k=k, start="keep" if step else "zero")
                agent.drain("matrix", 1 if gap == "acc full" else 0)
                agent.store("store", acc[0])
                agent.drain("store", 1 if gap == "acc free" else 0)

            phase.each_tile({"flags": flags, "drains": drains}[order])

    return Gapped


@pytest.mark.parametrize("order", ["flags", "drains"])
def test_a_sound_kernel_has_no_race(order):
    result = simgemm.simulate(kernel=kernel_without(None, order), verify=True, **SIZES)
    assert result.verified
    assert not result.races


@pytest.mark.parametrize("order", ["flags", "drains"])
@pytest.mark.parametrize(
    ("gap", "ring"), [("free", "A"), ("full", "B"), ("acc free", "acc"), ("acc full", "acc")]
)
def test_each_missing_wait_is_a_race(gap, ring, order):
    for verify in (False, True):
        result = simgemm.simulate(kernel=kernel_without(gap, order), verify=verify, **SIZES)
        assert any(f"of {ring!r}: no wait orders" in str(race) for race in result.races)
    assert not result.verification.passed


def kernel_of(issue):
    class OneTile(simgemm.Kernel):
        def build(self, program):
            phase = program.phase("gemm", TileGrid((16, 16, 32), (8, 16)))
            a, b = phase.ring("A", "a", "sram", (8, 32)), phase.ring("B", "b", "sram", (32, 16))
            acc = phase.ring("acc", "d", "acc", (8, 16), dtype="f32")
            staged = phase.ring("staged", "d", "sram", (8, 16), dtype="e4m3", reuses=[a])
            phase.each_tile(lambda tile: issue(tile, a[0], b[0], acc[0], staged[0]))

    return {"arch": "toy", "kernel": OneTile, "m": 16, "n": 16, "k": 32}


def multiply(agent, a, b, acc):
    agent.load("load", b)
    agent.drain("load")
    agent.mma("matrix", a, b, acc, start="zero")
    agent.drain("matrix")


def test_two_agents_may_fill_the_halves_of_a_slot_in_any_order():
    done = Semaphore("done")
    again = Semaphore("again", 1)

    def issue(tile, a, b, acc, staged):
        agent, other = tile.agent(), tile.agent("other")
        other.wait(again)
        other.load("load", a, k=(0, 16), signal=[done])
        agent.load("load", a.at(0, 16), k=(16, 16))
        agent.wait(done)
        multiply(agent, a, b, acc)
        agent.store("store", acc, signal=[again])
        agent.drain("store")

    assert simgemm.simulate(verify=True, **kernel_of(issue)).verified


@pytest.mark.parametrize("waits", [True, False])
def test_a_ring_that_lends_its_space_must_wait_to_get_it_back(waits):
    def issue(tile, a, b, acc, staged):
        agent = tile.agent()
        agent.load("load", a)
        multiply(agent, a, b, acc)
        agent.vector("vector", "copy", [acc], staged)
        agent.drain("vector")
        agent.store("store", staged)
        agent.drain("store", 0 if waits else 1)

    ones = np.ones((16, 32), np.float16)
    result = simgemm.simulate(a=ones * 1.03125, b=ones.T, **kernel_of(issue))
    assert any("load a" in str(race) and "store d" in str(race) for race in result.races) != waits
    # 33 becomes 32 in a slot of e4m3.
    assert (result.output == 32).all() == waits


def test_an_op_that_overruns_its_slot_is_refused():
    def issue(tile, a, b, acc, staged):
        tile.agent().load("load", a.at(0, 16))

    with pytest.raises(simgemm.SimgemmError, match="columns 16:48 of 'A', whose slots are 8 x 32"):
        simgemm.simulate(verify=True, **kernel_of(issue))
