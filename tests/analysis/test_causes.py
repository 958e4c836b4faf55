"""Expected times are worked out by hand for the toy chip, whose cycle is a nanosecond.

A 32 x 32 x 32 step loads for 2 x 32 cycles, waits 100 for memory and multiplies for 128.
A store takes 32 + 100.
"""

import numpy as np
import pytest
from timing.toys import Bench

import simgemm
from simgemm.analysis.causes import break_down
from simgemm.analysis.critical_path import critical_path
from simgemm.program import TileGrid

FOUR_STEPS = {"arch": "toy", "m": 32, "n": 32, "k": 128, "tile": "32x32x32"}


def breakdown(run=simgemm.simulate, **values):
    return break_down(run(**values).trace)


def in_ns(times_us):
    return {name: round(1000 * each, 6) for name, each in times_us.items()}


def test_one_stage_waits_for_its_slot_at_every_step_but_the_first():
    found = breakdown(**FOUR_STEPS, stages=1)
    expected = {"matrix": 512, "free_slot": 3 * 164, "store": 132, "latency": 100, "load": 64}
    assert in_ns(found.causes_us) == expected
    assert in_ns(found.periods_us) == {"launch": 0, "fill": 164, "steady": 512 + 3 * 164, "drain": 132}
    assert found.limiter == "free_slot"
    assert found.bound.startswith("Bound by too few slots: the matrix unit waits for that 38% of the time")


def test_enough_stages_leave_only_fill_and_drain():
    found = breakdown(**FOUR_STEPS, stages=4, set={"launch_us": 0.05})
    assert in_ns(found.causes_us) == {"matrix": 512, "store": 132, "latency": 100, "load": 64, "launch": 50}
    assert in_ns(found.periods_us) == {"launch": 50, "fill": 164, "steady": 512, "drain": 132}
    assert found.limiter == "matrix"


def test_slow_memory_is_blamed_and_not_the_slots():
    # Eight loads of 256 cycles, of which three mmas hide 384.
    found = breakdown(**FOUR_STEPS, stages=4, set={"dram.bytes_per_cycle": 8})
    assert in_ns(found.causes_us) == {"dram": 2048 - 384, "matrix": 512, "store": 356, "latency": 100}
    assert found.bound.startswith("Bound by dram bandwidth")


def test_slots_get_only_the_blame_that_more_of_them_would_remove():
    slow = {**FOUR_STEPS, "set": {"dram.bytes_per_cycle": 8}}
    saved_us = simgemm.simulate(**slow, stages=1).time_us - simgemm.simulate(**slow, stages=4).time_us
    assert breakdown(**slow, stages=1).causes_us["free_slot"] == pytest.approx(saved_us)


def test_three_tiles_on_two_cores_leave_one_idle_for_half_a_tile():
    causes = in_ns(breakdown(**FOUR_STEPS | {"m": 96}, stages=4, set={"cores": 2}).causes_us)
    assert (causes["matrix"], causes["idle_cores"]) == (768, 256)


def test_cores_that_the_case_withholds_are_not_blamed():
    # 512 steps of 8 outer products, each of one cycle at 1,550 MHz.
    causes = breakdown(scenario="kupl-f64").causes_us
    assert "idle_cores" not in causes
    assert causes["matrix"] == pytest.approx(4096 / 1550)


def test_one_za_tile_waits_three_cycles_in_four_for_its_own_result():
    found = breakdown(scenario="kupl-f64", za_tiles=1)
    assert found.limiter == "last_result"
    assert found.causes_us["last_result"] == pytest.approx(3 * found.causes_us["matrix"], rel=0.01)


@pytest.mark.parametrize("run", [simgemm.simulate, simgemm.estimate])
def test_a_shared_pipe_is_as_busy_as_its_cores_keep_it_together(run):
    # Two cores give the one unit 64 steps of 128 cycles each.
    shared = {"cores": 2, "matrix.shared_by_cores": 2}
    result = run(**FOUR_STEPS | {"m": 64, "k": 2048}, stages=4, set=shared)
    assert result.pipes["matrix"].busy == pytest.approx(2 * 64 * 128 / result.cycles, rel=0.01)


def test_a_half_empty_tile_pads_as_long_as_it_works():
    causes = breakdown(arch="h100-sxm", kernel="triton-tma", m=64, n=128, k=512, tile="128x128x64").causes_us
    assert causes["padding"] == pytest.approx(causes["matrix"])


def test_an_mma_that_trails_slow_loads_is_waiting_and_not_working():
    case = {"arch": "apple-m4", "m": 64, "n": 64, "k": 256, "dtype": "f32", "threads": 1}
    usual, slow = (breakdown(**case, set={"fill.bytes_per_cycle": rate}) for rate in (4096, 1))
    assert slow.limiter == "fill"
    assert slow.causes_us["matrix_overhead"] == pytest.approx(usual.causes_us["matrix_overhead"])


def test_a_phase_without_an_mma_is_a_cause_of_its_own():
    result = simgemm.simulate(**FOUR_STEPS, split_k=2)
    trace, found = result.trace, break_down(result.trace)
    gemm_ends = trace.end[trace.tiles.phase[trace.tile] == 0].max()
    assert found.causes_us["reduce"] == pytest.approx(result.time_us - gemm_ends / 1000)


def test_the_path_runs_forward_from_the_start_to_the_end():
    trace = simgemm.simulate("catlass-basic").trace
    path = critical_path(trace)
    assert (np.diff(np.column_stack((path.since, path.until)).ravel()) >= 0).all()
    assert path.until[-1] == trace.cycles
    assert (trace.waited_for[path.op[1:]] == path.op[:-1]).all()


@pytest.mark.parametrize(
    "values",
    [
        {"arch": "ascend-910b1", "m": 2048, "n": 1536, "k": 2048, "stages": 1},
        {"arch": "ascend-910b1", "m": 16, "n": 6144, "k": 4096},
        {"arch": "h100-sxm", "kernel": "triton-tma", "m": 1536, "n": 2048, "k": 2048},
    ],
)
def test_a_folded_trace_gives_the_full_one_s_causes(values):
    full, folded = breakdown(**values), breakdown(simgemm.estimate, **values)
    total_us = sum(full.causes_us.values())
    assert folded.limiter == full.limiter
    for cause in full.causes_us | folded.causes_us:
        assert abs(folded.causes_us.get(cause, 0) - full.causes_us.get(cause, 0)) < 0.05 * total_us, cause


@pytest.mark.parametrize("name", ["padding", "launch", "dram", "vector"])
def test_a_phase_may_have_the_name_of_another_cause(name):
    bench = Bench()
    bench.phase.each_tile(lambda tile: bench.mma(tile.agent()))
    bench.add_phase(TileGrid((32, 32, 32), (32, 32)))
    bench.phase.name = name
    found = break_down(bench.repeat(bench.vector))
    assert found.causes_us == pytest.approx({"matrix": 0.128, f"{name}_phase": 0.032})
    assert found.labels[f"{name}_phase"] == f"the {name} phase"
