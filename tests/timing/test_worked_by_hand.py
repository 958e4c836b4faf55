"""Does the kernel `simple` on `toy` take exactly the cycles that pencil and paper give?

With 32 x 32 x 32 tiles of f16, a load or a store moves 2,048 bytes in 32 cycles and ends 100 cycles later.
A and B share one pipe, so a stage is ready 164 cycles after its loads start. An mma takes 128 cycles.
"""

import pytest

import simgemm

both_speeds = pytest.mark.parametrize("run", [simgemm.simulate, simgemm.estimate])
TILE = {"arch": "toy", "m": 32, "n": 32, "tile": "32x32x32"}


@both_speeds
def test_one_step(run):
    # A 0-32, B 32-64, ready at 164; mma 164-292; store 292-324, done at 424.
    result = run(**TILE, k=32)
    assert result.trace.start.tolist() == [0, 32, 164, 292]
    assert result.trace.end.tolist() == [132, 164, 292, 424]
    assert (result.cycles, result.time_us, result.ops) == (424, 0.424, 4)
    assert result.tflops == pytest.approx(2 * 32**3 / 424e-9 / 1e12)
    assert {name: use.busy * 424 for name, use in result.pipes.items()} == pytest.approx(
        {"load": 64, "matrix": 128, "vector": 0, "store": 32}
    )
    assert result.bytes_moved == {"dram": 3 * 2048, "sram": 2 * 2048}


@both_speeds
def test_one_stage_overlaps_nothing(run):
    # Each of 4 steps loads (164) and then multiplies (128); the store takes 132.
    assert run(**TILE, k=128, stages=1).cycles == 4 * (164 + 128) + 132


@both_speeds
def test_two_stages_hide_most_of_the_loads(run):
    # step  slot free  ready  mma
    #  0        0       164   164-292
    #  1        0       228   292-420
    #  2      292       456   456-584
    #  3      420       584   584-712, and the store ends at 844
    result = run(**TILE, k=128, stages=2)
    trace = result.trace
    assert trace.start[trace.pipe == trace.pipe_names.index("matrix")].tolist() == [164, 292, 456, 584]
    assert result.cycles == 844


@both_speeds
@pytest.mark.parametrize("steps", [8, 500])
def test_compute_bound(run, steps):
    # A freed slot is full again after 164 cycles, and the other two keep the matrix pipe busy for 256.
    assert run(**TILE, k=32 * steps, stages=3).cycles == pytest.approx(164 + steps * 128 + 132)


@both_speeds
@pytest.mark.parametrize("steps", [8, 500])
def test_load_bound(run, steps):
    # At 16 bytes a cycle a copy takes 128, so the loads run back to back at 256 a step. Then come the last
    # load's latency, the last mma, and the store.
    result = run(**TILE, k=32 * steps, stages=4, set={"dram.bytes_per_cycle": 16})
    assert result.cycles == pytest.approx(steps * 256 + 100 + 128 + (128 + 100))


@both_speeds
def test_two_cores_share_a_link(run):
    # Both copy at once, each at half the rate: loads 0-128, ready at 228; mma 228-356; store 356-420, +100.
    assert run(**TILE | {"m": 64}, k=32, set={"cores": 2}).cycles == 520


@both_speeds
def test_two_cores_with_a_link_each_run_as_one_does(run):
    assert run(**TILE | {"m": 64}, k=32, set={"cores": 2, "dram.shared_by_cores": 1}).cycles == 424


@both_speeds
def test_a_ragged_edge_costs_only_what_it_holds(run):
    # A is 16 x 32 (16 cycles) and B 32 x 8 (8), ready at 124; 4,096 products take 16; D is 16 x 8 (4).
    assert run(**TILE | {"m": 16, "n": 8}, k=32).cycles == 124 + 16 + 4 + 100


@both_speeds
def test_launch_and_start_come_first(run):
    assert run(**TILE, k=32, set={"launch_us": 2, "start_cycles": 50}).cycles == 2000 + 50 + 424
