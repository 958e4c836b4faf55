"""Does an estimate agree with the full run, and does it leave out only what it safely can?"""

import gc
import weakref
from itertools import islice
from statistics import mean

import pytest
from timing.toys import Bench, toy

import simgemm
from benchmarks.random_cases import kernels_and_archs, random_cases
from simgemm.engine import run_program
from simgemm.program import Semaphore

WORST, MEAN = 0.03, 0.005


def difference(**case):
    whole, folded = simgemm.simulate(**case), simgemm.estimate(**case)
    assert not whole.trace.folded and folded.bytes_moved == whole.bytes_moved
    return abs(folded.cycles / whole.cycles - 1), folded.trace.folded


@pytest.mark.parametrize(("kernel", "arch"), kernels_and_archs())
def test_every_random_case_agrees(kernel, arch):
    cases = list(islice(random_cases(kernel, arch, 150_000, 7, least_ops=20_000, default_share=0.3), 8))
    errors = [difference(**case)[0] for case in cases]
    assert max(errors) <= WORST and mean(errors) <= MEAN, cases[errors.index(max(errors))]


@pytest.mark.parametrize(
    "case",
    [
        {"arch": "h100-sxm", "m": 5120, "n": 16384, "k": 3072},
        {"arch": "mtt-s5000", "m": 8192, "n": 8192, "k": 2048, "batch": 4},
        {"arch": "h100-sxm", "m": 4096, "n": 4096, "k": 4096},
        {"arch": "h100-sxm", "m": 4096, "n": 4000, "k": 8192, "tile": "128x256x64", "cluster_m": 2},
        {"arch": "ascend-910b1", "m": 8000, "n": 8000, "k": 1000},
        {"arch": "toy", "m": 1000, "n": 1000, "k": 1000},
    ],
    ids=lambda case: " ".join(map(str, case.values())),
)
def test_large_cases_of_many_waves_are_folded_and_agree(case):
    error, is_folded = difference(**case)
    assert is_folded and error <= 0.01


def test_causes_and_busy_shares_count_the_waves_left_out():
    case = {"arch": "toy", "m": 1024, "n": 1024, "k": 128, "stages": 1}
    whole, folded = simgemm.simulate(**case), simgemm.estimate(**case)
    assert folded.trace.repeats and len(folded.trace) < len(whole.trace)
    assert folded.causes_us == pytest.approx(whole.causes_us, rel=0.01)
    assert [use.busy for use in folded.pipes.values()] == pytest.approx(
        [use.busy for use in whole.pipes.values()], abs=0.005
    )


def test_the_ops_of_a_fold_keep_their_own_lengths():
    trace = simgemm.estimate(arch="toy", m=2048, n=2048, k=128).trace
    multiplies = trace.pipe == trace.pipe_names.index("matrix")
    assert trace.repeats and set((trace.release - trace.start)[multiplies].tolist()) == {128}


def test_a_few_waves_of_unequal_blocks_under_dynamic_dispatch_run_whole():
    result = simgemm.estimate(arch="h100-sxm", kernel="triton-tma", m=2100, n=2500, k=2048)
    assert result.ops > 20_000 and len(result.trace) == result.ops


def test_blocks_that_wait_across_the_grid_run_whole():
    result = simgemm.estimate(arch="h100-sxm", m=1536, n=1536, k=4096, tile="128x128x64", stream_k=True)
    assert result.ops > 20_000 and len(result.trace) == result.ops


def test_a_deadlock_that_takes_many_tiles_to_show_is_not_folded_away():
    bench, credit = Bench(toy(), tiles=9000, blocks=1), Semaphore("credit", 8999)
    bench.phase.each_tile(lambda tile: bench.mma(tile.agent(), wait=credit))
    with pytest.raises(simgemm.SimgemmError, match="waits for 'credit'"):
        run_program(bench.program, True)


def test_groups_of_unequal_depth_count_in_proportion():
    depths = (48, 64, 368, 256, 176, 160, 608, 64, 32, 64)
    error, folded = difference(arch="toy", op="grouped", m=464, n=12688, group_depths=depths, l2="warm")
    assert folded and error < MEAN


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            {"arch": "toy", "op": "grouped", "m": 3862, "n": 12251, "tile": "128x32x128", "stages": 4}
            | {"group_depths": (0, 32, 16, 0, 16, 0, 0, 0, 0, 16), "l2": "warm"},
            id="groups that chunks of waves would miss",
        ),
        pytest.param(
            {"arch": "h100-sxm", "op": "grouped", "n": 2222, "k": 3695, "dtype": "tf32", "tile": "208x192x64"}
            | {"group_rows": (1099, 291, 1975, 393, 491, 325, 77, 5, 1052, 299, 1742), "loads": "threads"}
            | {"kernel": "warp-specialized", "cluster_m": 1, "cluster_n": 1, "swizzle": 1},
            id="ragged groups that wait for memory",
        ),
        pytest.param(
            {"arch": "ascend-950pr", "op": "grouped", "m": 10896, "n": 4432, "tile": "512x96x256"}
            | {"group_depths": (2432, 704, 1104, 1056), "dtype": "int8", "layout_b": "column"},
            id="a little waiting on a busy link",
        ),
        pytest.param(
            {"arch": "ascend-910b1", "op": "grouped", "m": 14123, "n": 6408, "tile": "64x384x64"}
            | {"group_depths": (192, 0, 192, 208, 32, 68), "dtype": "f32", "l2": "warm"}
            | {"swizzle": 3, "swizzle_direction": 0},
            id="an empty group that runs beside the others",
        ),
        pytest.param(
            {
                "arch": "h100-sxm",
                "kernel": "cudnn-decode",
                "batch": 50,
                "heads": 4,
                "q_len": 1,
                "kv_len": 13051,
            }
            | {"head_dim": 128, "causal": True, "split_kv": 2, "l2": "warm"},
            id="blocks that differ by a hair",
        ),
        pytest.param(
            {
                "arch": "mtt-s5000",
                "kernel": "mutlass-fmha",
                "batch": 5,
                "heads": 32,
                "kv_heads": 8,
                "q_len": 1404,
            }
            | {"kv_len": 1404, "head_dim": 128, "tile_m": 64, "tile_n": 64, "stages": 1, "l2": "warm"},
            id="waves that differ only in latency",
        ),
        pytest.param(
            {"arch": "mtt-s4000", "m": 14336, "n": 1664, "k": 80, "tile": "32x32x32", "l2": "warm"},
            id="resident blocks that settle slowly",
        ),
        pytest.param(
            {"arch": "mtt-s4000", "m": 11236, "n": 753, "k": 1219, "batch": 12, "tile": "64x256x128"}
            | {"dtype": "int8", "layout_b": "column"},
            id="dealt blocks that drift apart slowly",
        ),
    ],
)
def test_cases_that_a_careless_fold_gets_wrong_agree(case):
    assert difference(**case)[0] <= WORST


@pytest.mark.parametrize("run", [simgemm.simulate, simgemm.estimate])
def test_a_trace_goes_with_its_result_without_the_collector_of_cycles(run):
    gc.disable()
    try:
        result = run(arch="h100-sxm", kernel="triton-tma", m=8192, n=8192, k=128, tile="64x64x64")
        assert str(result) and result.to_dict()
        rows = weakref.ref(result.trace.rows.base)
        del result
        assert rows() is None
    finally:
        gc.enable()
