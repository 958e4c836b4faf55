"""Where each of warp-specialized's fixed costs falls, and how clusters fill the ports."""

import pytest

import simgemm
from simgemm.arch import load_arch

ONE_TILE = {"arch": "h100-sxm", "m": 128, "n": 128, "k": 256, "tile": "128x128x128", "layout_b": "column"}
STEADY_CLOCK = {"clock_droop": 0, "burst_free_us": 1e9}


@pytest.mark.parametrize(
    ("cost", "pays", "does_not"),
    [
        ("cold_start_cycles", {"l2": "cold"}, {"l2": "warm"}),
        ("shared_epilogue_cycles", {"schedule": "cooperative"}, {"schedule": "ping-pong"}),
        ("fp8_epilogue_cycles", {"dtype": "e4m3"}, {"dtype": "int8"}),
    ],
)
def test_a_cost_is_paid_once_by_the_cases_that_have_it(cost, pays, does_not):
    def extra_cycles(values):
        cheap, dear = (
            simgemm.simulate(**ONE_TILE, **values, set=STEADY_CLOCK | {f"warp-specialized.{cost}": cycles})
            for cycles in (0, 5000)
        )
        return dear.cycles - cheap.cycles

    assert (extra_cycles(pays), extra_cycles(does_not)) == pytest.approx((5000, 0), abs=1)


def test_large_clusters_lie_whole_in_a_group():
    # Nine clusters of 8 among 8 groups leave two in one. Sixteen of 4 are two in each.
    l2 = load_arch("h100-sxm").memory["l2"]
    assert (l2.fullest_group(72, 132, 8), l2.fullest_group(64, 132, 4)) == (16, 8)
