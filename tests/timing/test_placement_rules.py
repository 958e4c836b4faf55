"""Do blocks, phases and op bodies run where and when they should?"""

import pytest
from timing.toys import Bench, depths, toy

from simgemm.engine import time_alone
from simgemm.program import TileGrid


@pytest.mark.parametrize(
    ("dynamic", "cores", "cycles"), [(False, [0, 1, 0, 1], 512), (True, [0, 1, 1, 1], 384)]
)
def test_a_dynamic_block_goes_to_the_core_that_has_room(dynamic, cores, cycles):
    bench = Bench(toy({"cores": 2}), 4, depths(96, 32, 32, 16), k=96, blocks=4, dynamic=dynamic)
    trace = bench.repeat(bench.mma, k=None)
    assert trace.tiles.core.tolist() == cores
    assert trace.cycles == cycles


def load_then_multiply(bench):
    def issue(tile):
        bench.load(tile.agent(), signal=[bench.a.full])
        bench.mma(tile.agent(), wait=[bench.a.full])

    return bench.run(issue)


def test_a_block_starts_when_the_one_before_has_ended():
    trace = load_then_multiply(Bench(tiles=2, blocks=2))
    assert trace.start.tolist() == [0, 132, 260, 392]
    assert (trace.waited_for[2], trace.reason_name(trace.reason[2])) == (1, "its block to start")


def test_resident_blocks_overlap_on_the_cores_pipes():
    # The second block's load is ready at 164, and its mma follows the first's at 260.
    assert load_then_multiply(Bench(tiles=2, blocks=2, resident=2)).cycles == 388


def test_a_blocks_tiles_overlap_as_far_as_its_semaphores_allow():
    assert load_then_multiply(Bench(tiles=2, blocks=1)).cycles == 388


def test_a_ring_keeps_turning_from_tile_to_tile():
    bench = Bench(tiles=2)
    ring = bench.phase.ring("three", "d", "sram", (32, 32), 3)

    def issue(tile):
        for use in range(2):
            tile.agent().store("store", ring[use])

    assert bench.run(issue).slot_uses.slot.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize(("launches", "gap"), [(False, 0), (True, 1010)])
def test_a_phase_starts_when_every_core_has_ended_the_one_before(launches, gap, fold):
    bench = Bench(toy({"cores": 2, "launch_us": 1, "start_cycles": 10}), 2, depths(32, 64), k=64)
    bench.phase.each_tile(lambda tile: bench.mma(tile.agent(), k=None))
    bench.add_phase(TileGrid((32, 32, 64), (32, 32)), launches=launches)
    trace = bench.run(lambda tile: bench.vector(tile.agent()), fold)
    assert trace.start[-1] == 1010 + 256 + gap
    assert trace.end[trace.waited_for[-1]] == 1010 + 256


def test_an_op_with_a_body_takes_as_long_as_the_body_runs():
    # Two dependent vector ops of 32 cycles, each with 5 of latency. The body pays for no launch.
    arch = toy({"vector.latency_cycles": 5, "launch_us": 1})
    inner = Bench(arch)

    def instructions(tile):
        inner.vector(tile.agent(), signal=[inner.d.full])
        inner.vector(tile.agent(), wait=[inner.d.full])

    inner.phase.each_tile(instructions)
    outer = Bench(arch)
    assert outer.repeat(outer.mma, 2, cycles=time_alone(inner.program)).end.tolist() == [1074, 1148]


def test_a_loop_runs_as_its_unrolled_form_does():
    def step(bench, tile, index):
        bench.load(tile.agent(), k=(index * 32, 32), wait=[bench.a.free], signal=[bench.a.full])
        bench.mma(tile.agent(), wait=[bench.a.full], signal=[bench.a.free])

    looped = Bench(k=192)

    def issue(tile):
        with tile.loop(2) as outer, tile.loop(1), tile.loop(3) as inner:
            step(looped, tile, outer * 3 + inner)

    trace = looped.run(issue)
    assert trace.end[1::2].tolist() == [260 * (at + 1) for at in range(6)]
    assert [trace.origin(row)[2] for row in range(0, 12, 2)] == [0, 32, 64, 96, 128, 160]
