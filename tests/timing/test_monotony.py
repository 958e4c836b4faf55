"""With the tiling fixed, more bandwidth or clock, or less latency, never costs more than 1%."""

import pytest

import simgemm
from benchmarks.monotony import trials
from benchmarks.random_cases import kernels_and_archs

KNOWN_LOSS = pytest.mark.xfail(strict=True, reason="a quarter of L2's latency costs one 14 us decode 2.3%")


@pytest.mark.parametrize(
    ("kernel", "arch"),
    [pytest.param(*pair, marks=[KNOWN_LOSS] * (pair[0] == "flash-mla")) for pair in kernels_and_archs()],
)
def test_a_faster_chip_is_not_slower(kernel, arch):
    assert [each for each in trials(kernel, arch, 3, most_ops=10_000) if each.loss > 0.01] == []


def test_less_dram_bandwidth_is_never_faster_on_the_910b1():
    case = simgemm.estimate(arch="ascend-910b1", m=4096, n=4096, k=4096).case
    times_us = [simgemm.estimate(**case, set={"dram.gb_per_s": rate}).time_us for rate in (377, 755, 1509)]
    assert times_us == sorted(times_us, reverse=True)
