"""Does `estimate` give what `simulate` gives, from far fewer ops?"""

from itertools import islice

import numpy as np
import pytest
from timing.toys import Bench, cache, toy

import simgemm
from benchmarks.random_cases import kernels_and_archs, random_cases

SLOW_LINK = {"cores": 12, "dram.bytes_per_cycle": 256}


def errors(case):
    whole, folded = simgemm.simulate(**case), simgemm.estimate(**case)
    assert folded.folded
    assert folded.ops == whole.ops == len(whole.trace) or whole.resolved.program.phases[0].looks_ahead
    assert folded.bytes_moved == pytest.approx(whole.bytes_moved, rel=0.03)
    busy = max(abs(folded.pipes[name].busy - use.busy) for name, use in whole.pipes.items())
    return abs(folded.cycles / whole.cycles - 1), busy, len(folded.trace) / len(whole.trace)


@pytest.mark.parametrize(("kernel", "arch"), kernels_and_archs())
@pytest.mark.parametrize(
    ("count", "most_ops"), [(8, 5000), pytest.param(60, 100_000, marks=pytest.mark.full)]
)
def test_random_ragged_cases_agree(kernel, arch, count, most_ops):
    time, busy, _ = np.array([errors(case) for case in islice(random_cases(kernel, arch, most_ops), count)]).T
    assert time.mean() < 0.02
    assert (time > 0.05).sum() <= max(1, count // 20)
    assert busy.mean() < 0.03


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"arch": toy(), "m": 32, "n": 32, "k": 64000}, id="a long loop"),
        pytest.param(
            {"arch": toy(SLOW_LINK), "m": 1600, "n": 1600, "k": 32, "stages": 4}, id="tiles that overlap"
        ),
        pytest.param({"arch": toy(SLOW_LINK), "m": 1000, "n": 100, "k": 1000}, id="edges on the same cores"),
        pytest.param({"arch": toy(SLOW_LINK), "m": 32 * 37, "n": 32, "k": 4000}, id="a last wave of one"),
        pytest.param(
            {"arch": toy(SLOW_LINK | {"dram.shared_by_cores": 4}), "m": 384, "n": 384, "k": 1000},
            id="scoped links",
        ),
        pytest.param(
            {"arch": toy({"cores": 12, "dram.shared_by_cores": 6}), "m": 32 * 19, "n": 32, "k": 4000},
            id="a last wave that fills one copy of a link",
        ),
        pytest.param(
            {"arch": toy({"cores": 4, "matrix.shared_by_cores": 2}), "m": 128, "n": 512, "k": 4096},
            id="shared pipes",
        ),
        pytest.param(
            {
                "arch": toy({"cores": 4, "dram.bytes_per_cycle": 32}, l2=cache(1 << 18)),
                "m": 512,
                "n": 512,
                "k": 512,
            },
            id="waves that miss",
        ),
    ],
)
def test_each_kind_of_folding_agrees_and_saves_ops(case):
    time, busy, share_run = errors(case)
    assert time < 0.02
    assert busy < 0.03
    assert share_run < 0.25


def test_unequal_blocks_under_dynamic_dispatch_agree():
    # Half of the tiles are slivers. Dealt out in turn, they would all land on the same cores.
    case = {"arch": "h100-sxm", "kernel": "triton-tma", "m": 30000, "n": 68, "k": 500, "tile": "64x64x128"}
    time, _, share_run = errors(case | {"stages": 5})
    assert time < 0.05
    assert share_run < 0.25


def test_dispatch_favours_the_cores_of_a_less_crowded_link():
    # One link has 17 cores and the other 16, whose cores end first and take all of the second wave.
    changes = {"cores": 33, "gpc.bytes_per_cycle": 200}
    case = {"arch": "h100-sxm", "kernel": "triton-tma", "m": 128, "n": 128 * 49, "k": 2048, "stages": 5}
    assert errors(case | {"set": changes})[0] < 0.05


def test_agents_with_a_loop_each_are_not_skipped_apart():
    bench = Bench()

    def issue(tile):
        with tile.loop(100):
            bench.load(tile.agent("producer"), wait=[bench.a.free], signal=[bench.a.full])
        with tile.loop(100):
            bench.mma(tile.agent("consumer"), wait=[bench.a.full], signal=[bench.a.free])

    assert bench.run(issue, fold=True).cycles == 100 * (132 + 128)


def test_nested_loops_are_skipped():
    bench = Bench()

    def issue(tile):
        with tile.loop(1000):
            with tile.loop(1000):
                bench.mma(tile.agent())
                tile.agent().drain("matrix")
            tile.agent().spend(5000)
            bench.vector(tile.agent())
            tile.agent().drain("vector")

    trace = bench.run(issue, fold=True)
    assert trace.cycles == pytest.approx(1000 * (1000 * 128 + 5000 + 32))
    assert len(trace) < 1000


@pytest.mark.parametrize(("kernel", "arch"), kernels_and_archs())
@pytest.mark.parametrize(
    "shape",
    [(65536, 65536, 65536, 1), (65521, 65008, 65104, 1), (4186116, 64, 9, 1), (100, 112, 112, 1 << 20)],
    ids=str,
)
def test_the_largest_shapes_fold_to_few_ops_and_respect_the_peak(kernel, arch, shape):
    result = simgemm.estimate(
        arch=arch, kernel=kernel, **dict(zip(("m", "n", "k", "batch"), shape, strict=True))
    )
    assert len(result.trace) < 40_000
    assert 0 < result.peak_share <= 1


def test_the_time_follows_a_number_of_the_chip_without_jumps():
    case = {"arch": "h100-sxm", "kernel": "triton-tma", "m": 3000, "n": 5000, "k": 2000, "tile": "64x128x64"}
    cycles = [simgemm.estimate(**case, set={"clock_mhz": clock}).cycles for clock in range(1700, 1760, 10)]
    assert np.abs(np.diff(cycles)).max() < 0.015 * cycles[0]
