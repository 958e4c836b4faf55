"""The cache of regions, on tiles that load one 32 x 32 region of A each, of 2,048 bytes."""

import random
from collections import OrderedDict

import pytest
from timing.toys import Bench, cache, toy

from simgemm.program import WorkList

REGION = 2048


def regions_fetched(rows, capacity, cores=1, heights=None, **level):
    heights = heights or [32] * len(rows)
    work = WorkList(
        {"m0": int(32 * row), "m": m, "n": 32, "k": 32} for row, m in zip(rows, heights, strict=True)
    )
    bench = Bench(toy({"cores": cores}, l2=cache(int(capacity * REGION), **level)), 64, work)
    return bench.repeat(bench.load).bytes_moved["dram"] / REGION


def least_recently_used(rows, room):
    held, misses = OrderedDict(), 0
    for row in rows:
        misses += row not in held
        held[row] = held.pop(row, None)
        if len(held) > room:
            held.popitem(last=False)
    return misses


@pytest.mark.parametrize("seed", range(5))
def test_it_misses_where_a_plain_lru_cache_does(seed):
    rows = random.Random(seed).choices(range(6), k=60)
    # Hits fade out from 75% to 125% of the capacity. Of 1.5 regions, that leaves room for exactly one.
    assert regions_fetched(rows, 1.5) == least_recently_used(rows, 1)
    # Of 4, a region hits if at most 3 lie between its uses, half hits with 4, and misses with 5.
    assert regions_fetched(rows, 4) == (least_recently_used(rows, 3) + least_recently_used(rows, 4)) / 2


def test_a_region_that_is_used_often_outlasts_those_that_pass():
    assert regions_fetched([0, 1, 0, 2, 0, 3, 0, 4, 0], 3) == 5


def test_a_part_of_a_cached_region_hits_but_a_region_that_reaches_beyond_it_does_not():
    assert regions_fetched([0, 0.5], 8, heights=[32, 16]) == 1
    assert regions_fetched([0.5, 0], 8, heights=[16, 32]) == 1.5


def test_requests_in_flight_together_merge_even_if_nothing_is_kept():
    assert regions_fetched([0, 0, 1, 0, 0, 0, 0, 0], 0.01, cores=4) == 2 + 1


def test_each_copy_of_a_cache_fetches_for_itself():
    assert regions_fetched([0] * 8, 8, cores=4, shared_by_cores=2) == 2


@pytest.mark.parametrize(("capacity", "written_back"), [(16, 0), (3, 5)])
def test_stores_are_written_back_as_far_as_the_cache_cannot_keep_them(capacity, written_back):
    bench = Bench(toy(l2=cache(capacity * REGION)), 8)
    assert bench.repeat(bench.store).bytes_moved["dram"] == pytest.approx(written_back * REGION)


def test_a_region_stored_again_is_written_back_once():
    bench = Bench(toy(l2=cache(16 * REGION, dirty_share=0)), 8, WorkList([{"m": 32, "n": 32, "k": 32}] * 8))
    assert bench.repeat(bench.store).bytes_moved["dram"] == pytest.approx(REGION)
