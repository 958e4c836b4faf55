"""A what-if changes only what it names."""

import pytest

import simgemm
from simgemm.explore.advice import advise
from simgemm.explore.report import flat_case

SCALED = {"arch": "h100-sxm", "m": 4096, "n": 4096, "k": 7168, "dtype": "fp8", "layout_b": "column"}
SCALED |= {"scale_group_m": 1, "scale_group_n": 128, "scale_group_k": 128}


@pytest.mark.parametrize(
    "values",
    [
        SCALED,
        {"arch": "h100-sxm", "m": 256, "n": 256, "k": 1001},
        {"arch": "ascend-910b1", "m": 300, "n": 1001, "k": 1024},
        {"arch": "ascend-950pr", "m": 300, "n": 520, "k": 1024},
    ],
)
def test_advice_gives_the_time_of_the_case_with_just_its_changes(values):
    base = simgemm.estimate(**values)
    tried = [each for each in advise(base) if each.time_us]
    assert len(tried) > 2
    for each in tried:
        assert simgemm.estimate(**base.case | each.changes).time_us == pytest.approx(each.time_us)
        if each.what.startswith("twice"):
            assert len(each.changes) == 1


def test_what_must_follow_a_change_is_named():
    base = simgemm.estimate(arch="ascend-910b1", kernel="catlass-pingpong", m=256, n=256, k=1024)
    (smaller,) = (each for each in advise(base) if each.what == "a smaller tile")
    assert smaller.changes in ({"tile_m": 64, "l0_m": 64}, {"tile_n": 128, "l0_n": 128})


def test_a_chip_s_speeds_leave_the_default_tiling_alone():
    rates = [1000, 2940, 12000]
    vs = [{"set": {"dram.gb_per_s": rate, "l2.gb_per_s": 3 * rate}} for rate in rates]
    assert all(
        name.startswith("set.") for name in simgemm.compare(**SCALED, vs=vs, fast=True, tune=False).differing
    )
    points = simgemm.sweep(**SCALED, set={"l2.gb_per_s": rates}, tune=False, jobs=1)
    assert len({str(flat_case(point["case"]) | {"set.l2.gb_per_s": 0}) for point in points}) == 1


def test_the_default_launch_still_follows_the_cores():
    values = {"arch": "ascend-910b1", "m": 2048, "n": 2048, "k": 256}
    assert simgemm.estimate(**values, set={"cores": 32, "clock_mhz": 900}).case["blocks"] == 32


def test_a_sweep_shows_the_defaults_that_follow_its_axes():
    values = {"arch": "ascend-910b1", "kernel": "catlass-pingpong", "m": 256, "n": 256, "k": 256, "jobs": 1}
    header, _, second, *_ = str(simgemm.sweep(**values, tile_m=[128, 64])).splitlines()
    assert (header.split()[:2], second.split()[:2]) == (["tile_m", "tiling"], ["64", "64x256x256"])
    assert "*" not in str(simgemm.sweep(**values, swizzle=[1, 2]))
