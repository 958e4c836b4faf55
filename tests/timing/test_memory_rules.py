"""Do links, caches and the shape of a copy cost exactly what they should?"""

import pytest
from timing.toys import Bench, cache, depths, toy

import simgemm


def test_a_link_is_shared_equally_among_the_pipes_that_are_using_it():
    work = depths(32, 96)
    bench = Bench(toy({"cores": 2}), 2, work, k=96)
    # At half the rate the short copy takes 64 cycles. The long one then has 64 of its 96 left.
    trace = bench.repeat(bench.load, k=None)
    assert trace.release.tolist() == [64, 128]
    assert trace.limit.tolist() == [0, 0]


def test_a_latecomer_slows_a_copy_that_is_under_way():
    bench = Bench()

    def issue(tile):
        bench.load(tile.agent())
        tile.agent().spend(20)
        bench.store(tile.agent())

    # The load has 12 cycles left at 20, which take 24. The store has then 20 of its 32 left.
    assert bench.run(issue).release.tolist() == [44, 64]


def test_the_slowest_of_the_pipe_and_the_levels_sets_the_time():
    for changes, release, limit in (
        ({"load.bytes_per_cycle": 8}, 256, -1),
        ({"bus.bytes_per_cycle": 16}, 128, 0),
        ({"dram.bytes_per_cycle": 32}, 64, 1),
    ):
        bench = Bench(toy(changes, bus={"bytes_per_cycle": 128, "latency_cycles": 7}))
        trace = bench.repeat(bench.load)
        assert (trace.release[0], trace.end[0], trace.limit[0]) == (release, release + 107, limit)


@pytest.mark.parametrize(("interleaved", "ends"), [(False, [164, 164, 132]), (True, [164, 132, 164])])
def test_a_scoped_link_is_shared_only_by_its_own_cores(interleaved, ends):
    bench = Bench(toy({"cores": 4, "dram.shared_by_cores": 2, "dram.interleaved": interleaved}), tiles=3)
    assert bench.repeat(bench.load).end.tolist() == ends


@pytest.mark.parametrize(("in_flight", "starts"), [(1, [0, 128, 256]), (2, [0, 32, 128])])
def test_a_pipe_has_only_so_many_copies_in_the_memory_system(in_flight, starts):
    bench = Bench(toy({"dram.bytes_per_cycle": 16, "load.transfers_in_flight": in_flight}))
    trace = bench.repeat(bench.load, 3)
    assert trace.start.tolist() == starts
    assert trace.release.tolist() == [128, 256, 384]


@pytest.mark.parametrize(("multicast", "cycles"), [(1, 128), (2, 64), (4, 32)])
def test_cores_that_multicast_share_one_copys_traffic(multicast, cycles):
    bench = Bench(toy({"cores": 4}), tiles=4)
    trace = bench.run(lambda tile: tile.agent().load("load", bench.b[0], multicast=multicast))
    assert trace.cycles == cycles + 100
    assert trace.bytes_moved == {"dram": 4 * 2048 / multicast, "sram": 4 * 2048}


def test_a_copy_that_names_its_level_goes_no_further():
    bench = Bench(toy(l2=cache(1, latency_cycles=10)))
    trace = bench.repeat(bench.load, served_by="l2")
    assert (trace.cycles, trace.bytes_moved["l2"], trace.bytes_moved["dram"]) == (32 + 10, 2048, 0)


@pytest.mark.parametrize(
    ("k", "changes", "cycles"),
    [
        # With k = 32 the tile is one run. With more it is 32 runs of 64 bytes.
        (32, {"load.cycles_per_run": 3}, 32 + 3),
        (64, {"load.cycles_per_run": 3}, 32 + 32 * 3),
        # A run uses half of a 128-byte line, and pays for all of it.
        (64, {"load.line_bytes": 128, "load.cycles_per_line": 2}, 32 * 2),
        (64, {"dram.line_bytes": 128}, 32 * 128 / 64),
        # At a pitch of 80 bytes, every second run starts off a 32-byte boundary, and spans 3 lines, not 2.
        (40, {"load.align_bytes": 32, "load.misaligned_cycles_per_run": 5}, 32 + 16 * 5),
        (48, {"load.align_bytes": 32, "load.misaligned_cycles_per_run": 5}, 32),
        (40, {"dram.line_bytes": 32}, 32 * 2.5 * 32 / 64),
    ],
)
def test_short_and_misaligned_runs_cost_extra(k, changes, cycles):
    bench = Bench(toy(changes), k=k)
    assert bench.repeat(bench.load).cycles == cycles + 100


def test_runs_past_the_edge_cost_extra():
    # The load asks for 48 rows of a matrix of 32: 16 runs of 64 bytes are made up.
    bench = Bench(toy({"load.line_bytes": 64, "load.outside_cycles_per_line": 2}))
    assert bench.repeat(bench.load, m=(0, 48)).cycles == 48 + 16 * 2 + 100


def test_queueing_may_hide_behind_latency():
    # The memory takes 128 cycles, 96 more than the pipe. With 72 of latency, those make 120 in quadrature.
    changes = {"dram.bytes_per_cycle": 16, "dram.latency_cycles": 72, "load.queueing_power": 2}
    bench = Bench(toy(changes))
    assert bench.repeat(bench.load).cycles == 32 + 120


def test_a_store_pays_the_write_slowdown():
    bench = Bench(toy({"dram.write_slowdown": 3}))
    assert bench.repeat(bench.store).cycles == 96 + 100


# A grid of 8 x 8 tiles. A panel of A or B is 32 x 1024 of f16, or 64 KiB, and D is two panels' worth.
GRID = {"m": 256, "n": 256, "k": 1024, "tile": "32x32x256"}
PANEL = 65536


def panels_read(arch, **values):
    """From main memory. The cache keeps no output, so all of D goes there too."""
    return simgemm.simulate(arch=arch, **GRID, **values).bytes_moved["dram"] / PANEL - 2


def test_a_cache_that_holds_everything_fetches_each_panel_once():
    assert panels_read(toy(l2=cache(64 * PANEL, dirty_share=0))) == 16


def test_without_a_cache_every_tile_fetches_both_its_panels():
    assert panels_read(toy()) == 128


def test_hits_depend_on_the_tile_order():
    arch = toy(l2=cache(6 * PANEL, dirty_share=0))
    # Row by row, an A panel stays, but 8 B panels pass before one returns: 8 + 64.
    assert panels_read(arch, group_m=1) == 72
    # In bands of 2 rows, both A panels stay, and each B panel serves 2 tiles: 8 + 32.
    assert panels_read(arch, group_m=2) == 40


def test_cores_that_read_one_panel_together_fetch_it_once():
    # Each wave is a row of the grid, 1 A panel and 8 B panels, and nothing lasts until the next.
    assert panels_read(toy({"cores": 8}, l2=cache(1, dirty_share=0))) == 8 * 9


def test_a_warm_cache_serves_inputs_that_fit_and_no_others():
    assert panels_read(toy(l2=cache(64 * PANEL, dirty_share=0)), l2="warm") == 0
    assert panels_read(toy(l2=cache(6 * PANEL, dirty_share=0)), l2="warm") == 72


@pytest.mark.parametrize(("l2", "ready"), [("cold", 64 + 110), ("warm", 64 + 10)])
def test_a_hit_saves_the_memorys_latency(l2, ready):
    # The store ends in the cache: 32 cycles and its latency.
    result = simgemm.simulate(arch=toy(l2=cache(1 << 20, latency_cycles=10)), m=32, n=32, k=32, l2=l2)
    assert result.cycles == ready + 128 + 32 + 10
