"""With the tiling fixed, more bandwidth or clock, or less latency, costs no more than 1%, bar an anomaly."""

import pytest
from timing.toys import Bench, toy

import simgemm
from benchmarks.monotony import trials
from benchmarks.random_cases import kernels_and_archs
from simgemm.engine import run_program


@pytest.mark.parametrize(("kernel", "arch"), kernels_and_archs())
def test_a_faster_chip_is_not_slower(kernel, arch):
    losses = [each for each in trials(kernel, arch, 3, most_ops=10_000) if each.loss > 0.01]
    if kernel == "flash-mla":
        # Its two warp groups race for the matrix unit, as in the test below.
        losses = [each for each in losses if "at a pipe" not in each.anomaly or each.loss > 0.03]
    assert losses == []


def test_work_that_is_ready_sooner_can_get_ahead_of_work_that_matters_more():
    def cycles(long_op_ready):
        bench = Bench(toy())

        def issue(tile):
            urgent, other = tile.agent("urgent"), tile.agent("other")
            urgent.spend(10)
            bench.mma(urgent, cycles=5)
            urgent.drain("matrix")
            urgent.spend(200)
            bench.mma(urgent, cycles=5)
            other.spend(long_op_ready)
            bench.mma(other, cycles=100)

        bench.phase.each_tile(issue)
        return run_program(bench.program).cycles

    assert (cycles(11), cycles(9)) == (10 + 5 + 200 + 5, 9 + 100 + 5 + 200 + 5)


def test_less_dram_bandwidth_is_never_faster_on_the_910b1():
    case = simgemm.estimate(arch="ascend-910b1", m=4096, n=4096, k=4096).case
    times_us = [simgemm.estimate(**case, set={"dram.gb_per_s": rate}).time_us for rate in (377, 755, 1509)]
    assert times_us == sorted(times_us, reverse=True)


def test_a_faster_pipe_does_not_hold_back_copies_that_are_bound_by_their_lines():
    case = {"arch": "h100-sxm", "kernel": "triton-pointer", "m": 293, "n": 592, "k": 5746, "stages": 5}
    case |= {"layout_b": "column", "tile": "128x128x128", "warps": 8}
    slow, fast = (simgemm.simulate(**case, set={"lsu.bytes_per_cycle": rate}).time_us for rate in (50, 200))
    assert fast <= slow
