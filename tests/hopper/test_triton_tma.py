"""Is `triton-tma` the kernel that Triton compiles, and are Hopper's memory rules obeyed?"""

import numpy as np
import pytest

import simgemm

TRITON = {"arch": "h100-sxm", "kernel": "triton-tma", "dtype": "bf16", "layout_b": "column"}


def run(**values):
    return simgemm.simulate(**TRITON | {"m": 128, "n": 128, "k": 512} | values)


def labels(result):
    return [result.trace.op(row).label for row in range(len(result.trace))]


# Registers and shared memory are those of the kernels as compiled for an H100.
@pytest.mark.parametrize(
    ("tile", "stages", "warps", "registers", "smem_bytes", "blocks"),
    [
        ("128x128x64", 3, 4, 154, 98_328, 2),
        ("128x128x64", 3, 8, 90, 98_328, 2),
        ("128x128x64", 1, 4, 154, 32_776, 3),  # 65536 // (160 * 128) by registers
        ("64x64x64", 3, 4, 58, 49_176, 4),
        ("128x256x32", 2, 8, 154, 65_536, 1),  # the output tile is larger than the ring
    ],
)
def test_blocks_share_an_sm_by_registers_and_shared_memory(
    tile, stages, warps, registers, smem_bytes, blocks
):
    assert run(tile=tile, stages=stages, warps=warps).details["occupancy"] == {
        "blocks_per_sm": blocks,
        "registers_per_thread": registers,
        "smem_bytes_per_block": smem_bytes + 1024,
    }


@pytest.mark.parametrize(
    ("tile", "warps", "serial"),
    [("128x128x64", 8, True), ("128x128x128", 8, False), ("256x64x64", 8, False), ("128x128x64", 4, False)],
)
def test_serial_mma_defaults_to_what_the_assembler_does(tile, warps, serial):
    assert run(tile=tile, warps=warps).case["serial_mma"] is serial


def test_loads_run_one_stage_short_of_the_ring_ahead():
    loads = ["load a", "load b"]
    assert labels(run(k=256, tile="128x128x64", stages=3)) == [
        *loads * 2,
        *["mma", *loads] * 2,
        *["mma", "mma", "copy", "store d"],
    ]


@pytest.mark.parametrize("serial", [True, False])
def test_a_serialised_step_loads_only_once_its_own_wgmmas_have_ended(serial):
    result = run(tile="128x128x64", stages=3, serial_mma=serial)
    mma = labels(result).index("mma")
    assert (result.trace.issue[mma + 1] >= result.trace.end[mma] + 100) == serial


def test_without_pipelining_b_is_asked_for_after_a_has_arrived():
    trace = run(tile="128x128x64", stages=1).trace
    assert trace.issue[1] > trace.end[0]


@pytest.mark.parametrize("stages", [1, 2, 3, 7])
def test_any_depth_gives_the_exact_product_of_small_integers(stages):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape) for shape in ((70, 200), (200, 45)))
    values = {"tile": "64x32x32", "stages": stages, "out_dtype": "f32"}
    result = simgemm.simulate(**TRITON, **values, a=a.astype(np.float32), b=b.astype(np.float32))
    assert not result.races
    np.testing.assert_array_equal(result.output, a @ b)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"tile": "128x256x128", "stages": 3}, "does not fit smem: it needs 295960 bytes"),
        ({"tile": "256x256x64", "warps": 4, "stages": 2}, "does not fit registers"),
        ({"tile_m": 96}, "power of two"),
        ({"tile_m": 32}, "at least 64"),
        ({"warps": 2}, "must be 4, 8 or 16"),
        ({"layout_a": "NZ"}, "only row or column"),
    ],
)
def test_what_triton_would_not_build_this_way_is_refused(values, words):
    with pytest.raises(simgemm.SimgemmError, match=words):
        run(**values)


def test_only_every_other_load_of_half_a_line_waits_for_main_memory():
    result = run(tile="128x128x32", stages=2, set={"l2.latency_cycles": 100, "dram.latency_cycles": 5000})
    rows = [row for row, label in enumerate(labels(result)) if label == "load b"]
    slow = (result.trace.end - result.trace.start)[rows] > 5000
    assert slow.tolist() == [True, False] * 8


def test_neighbours_reads_of_one_panel_reach_l2_once():
    # Sixteen tiles in one column share B: 16 panels of A and one of B, each 128 x 512 x 2 bytes, and D.
    merging = {"l2.merge_share": 1, "l2.merge_drift_bytes": None, "l2.uneven_cores": 0}
    moved = run(m=2048, tile="128x128x64", set=merging).bytes_moved
    assert moved["l2"] == pytest.approx(17 * 131_072 + 2048 * 128 * 2, rel=0.002)


def test_the_clock_falls_with_the_matrix_rate_and_recovers_in_time():
    shape = {"m": 1536, "n": 2816, "k": 1024}
    steady, drooping = (simgemm.estimate(**TRITON, **shape, set={"clock_droop": x}) for x in (0, 0.2))
    launch_us = steady.resolved.arch.launch_us
    droop = 0.2 * steady.peak_share / (1 + steady.time_us / steady.resolved.arch.droop_recovery_us)
    expected = (steady.time_us - launch_us) / (1 - droop) + launch_us
    assert drooping.time_us == pytest.approx(expected)


def test_the_h200_differs_from_the_h100_only_in_its_memory():
    h100, h200 = (run(arch=arch).resolved.arch.numbers() for arch in ("h100-sxm", "h200-sxm"))
    changed = {key for key in h100 if h100[key] != h200[key]}
    own = ("l2.gb_per_s", "l2.capacity_bytes", "dram.gb_per_s", "l2.uneven_cores", "gpc.uneven_cores")
    assert changed == {f"memory.{key}" for key in own} | {"board.memory_bytes"}
