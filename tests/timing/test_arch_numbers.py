"""Does every kind of number in an arch file change a result? A new field needs a probe here."""

from typing import get_args

import pytest
from timing.toys import cache, toy

import simgemm
from simgemm.arch.schema import Arch, Buffer, Level, Pipe

# Ragged, with rows of an odd pitch, on several cores, through a cache that holds part of the operands.
CASE = {"m": 128, "n": 128, "k": 201, "split_k": 2, "stages": 3}
HOPPER = {"arch": "h100-sxm", "kernel": "triton-tma", "m": 128, "n": 128, "k": 1000}
NARROW_PORTS = {"l2.gb_per_s": 300, "l2.merge_drift_bytes": 1e6, "burst_free_us": 0}
CROWDED = HOPPER | {"m": 256, "n": 256, "k": 256, "layout_b": "column", "set": NARROW_PORTS}
CROWDED |= {"tile_m": 64, "tile_n": 64}
STALLING = {"dram.gb_per_s": 50, "l2.capacity_bytes": 1 << 13, "l2.stall_drift": 0}
LIMITED = {"set": {"burst_load": 0.01}}
ASCEND = {"arch": "ascend-910b1", "m": 128, "n": 256, "k": 512}
ALIGNING = {"set": {"load.align_bytes": 32}}
SLOW_L2 = {"l2.bytes_per_cycle": 8}
MERGING = SLOW_L2 | {"l2.merge_cores": 4}
# The pipe is slow on A's many runs and the memory on B's bytes, so it pays to have both under way.
TAKING_TURNS = {"load.cycles_per_run": 32, "dram.bytes_per_cycle": 8}
SYSTOLIC = {"set": {"matrix.array_rows": 16, "matrix.array_columns": 16}}
SLOWER, FASTER = 1, -1

# For each field: its key, a new value, which way the time must move, and what it needs to have an effect.
PROBES = {
    "Arch.cores": ("cores", 1, SLOWER),
    "Arch.clock_mhz": ("clock_mhz", 500, SLOWER),
    "Arch.launch_us": ("launch_us", 1, SLOWER),
    "Arch.simple_tile_side": ("simple_tile_side", 16, SLOWER),
    "Arch.start_cycles": ("start_cycles", 100, SLOWER),
    "Arch.clock_droop": ("clock_droop", 0.3, SLOWER),
    "Arch.droop_power": ("droop_power", 1, SLOWER, {"set": {"clock_droop": 0.3}}),
    "Arch.droop_recovery_us": ("droop_recovery_us", 1, FASTER, {"set": {"clock_droop": 0.3}}),
    "Arch.burst_load": ("burst_load", 0.01, SLOWER),
    "Arch.burst_free_us": ("burst_free_us", 10, FASTER, LIMITED),
    "Arch.kernels": ("triton-tma.epilogue_cycles", 5000, SLOWER, HOPPER),
    "Buffer.capacity_bytes": ("smem.capacity_bytes", 40_000, SLOWER, HOPPER),
    "Pipe.shared_by_cores": ("matrix.shared_by_cores", 4, SLOWER),
    "Pipe.queue_depth": ("matrix.queue_depth", 1, SLOWER, {"set": {"matrix.latency_cycles": 200}}),
    "Pipe.issue_cycles": ("load.issue_cycles", 300, SLOWER),
    "Pipe.overhead_cycles": ("matrix.overhead_cycles", 200, SLOWER),
    "Pipe.latency_cycles": ("matrix.latency_cycles", 500, SLOWER),
    "Pipe.bytes_per_cycle": ("load.bytes_per_cycle", 8, SLOWER),
    "Pipe.bytes_per_cycle_to": ("bytes_per_cycle_to.l0b", 16, SLOWER, ASCEND),
    "Pipe.transfers_in_flight": (
        "load.transfers_in_flight",
        4,
        FASTER,
        {"set": TAKING_TURNS, "m": 32, "n": 32},
    ),
    "Pipe.line_bytes": ("load.line_bytes", 64, FASTER, {"set": {"load.cycles_per_line": 1}}),
    "Pipe.cycles_per_line": ("load.cycles_per_line", 1, SLOWER),
    "Pipe.cycles_per_access": ("lsu.cycles_per_access", 5, SLOWER, HOPPER | {"kernel": "triton-pointer"}),
    "Pipe.cycles_per_run": ("load.cycles_per_run", 10, SLOWER),
    "Pipe.align_bytes": ("load.align_bytes", 32, SLOWER, {"set": {"load.misaligned_cycles_per_run": 20}}),
    "Pipe.misaligned_cycles_per_run": ("load.misaligned_cycles_per_run", 20, SLOWER, ALIGNING),
    "Pipe.misaligned_slowdown": ("load.misaligned_slowdown", 5, SLOWER, ALIGNING),
    "Pipe.outside_cycles_per_line": ("tma.outside_cycles_per_line", 500, SLOWER, HOPPER | {"m": 100}),
    "Pipe.max_run_bytes": ("tma.max_run_bytes", 8, SLOWER, HOPPER),
    "Pipe.posts_writes": ("store.posts_writes", True, FASTER, {"set": {"l2.latency_cycles": 100}}),
    "Pipe.queueing_power": ("load.queueing_power", 2, FASTER, {"stages": 1}),
    "Pipe.operand_fill_bytes_per_cycle": ("tensor.operand_fill_bytes_per_cycle", 4, SLOWER, HOPPER),
    "Pipe.macs_per_cycle": ("macs_per_cycle.f16", 64, SLOWER),
    "Pipe.array_rows": ("matrix.array_rows", 64, SLOWER, SYSTOLIC),
    "Pipe.array_columns": ("matrix.array_columns", 64, SLOWER, SYSTOLIC),
    "Pipe.overlaps_folds": ("matrix.overlaps_folds", True, FASTER, SYSTOLIC),
    "Pipe.operand_bytes_per_cycle": ("matrix.operand_bytes_per_cycle", 8, SLOWER),
    "Pipe.queue_instructions": (
        "tensor.queue_instructions",
        0.1,
        SLOWER,
        HOPPER | {"set": {"triton-tma.step_cycles": 600}},
    ),
    "Pipe.elements_per_cycle": ("vector.elements_per_cycle", 1, SLOWER),
    "Level.shared_by_cores": ("dram.shared_by_cores", 1, FASTER),
    "Level.interleaved": (
        "dram.interleaved",
        True,
        FASTER,
        {"m": 32, "n": 64, "split_k": 1, "set": {"dram.shared_by_cores": 2}},
    ),
    "Level.latency_cycles": ("dram.latency_cycles", 1000, SLOWER),
    "Level.bytes_per_cycle": ("dram.bytes_per_cycle", 8, SLOWER),
    "Level.gb_per_s": ("dram.gb_per_s", 10, SLOWER, HOPPER),
    "Level.write_slowdown": ("dram.write_slowdown", 4, SLOWER),
    "Level.scattered_run_bytes": (
        "dram.scattered_run_bytes",
        50_000,
        SLOWER,
        HOPPER | {"kernel": "triton-pointer", "tile_k": 32},
    ),
    "Level.line_bytes": ("dram.line_bytes", 256, SLOWER),
    "Level.capacity_bytes": ("l2.capacity_bytes", 1 << 20, FASTER),
    "Level.usable_share": ("l2.usable_share", 0.1, SLOWER),
    "Level.dirty_share": ("l2.dirty_share", 0, SLOWER),
    "Level.fetch_bytes": (
        "l2.fetch_bytes",
        256,
        FASTER,
        {"stages": 1, "split_k": 1, "layout_b": "column", "set": {"dram.latency_cycles": 20_000}},
    ),
    "Level.miss_slowdown": ("l2.miss_slowdown", 20, SLOWER),
    "Level.same_address_cores": ("l2.same_address_cores", 0.2, SLOWER),
    "Level.outside_slowdown": ("l2.outside_slowdown", 5000, SLOWER, HOPPER | {"m": 100}),
    "Level.outside_queueing": ("l2.outside_queueing", 5000, SLOWER, HOPPER | {"m": 100}),
    "Level.outside_queue_bytes": ("l2.outside_queue_bytes", 1000, FASTER, CROWDED | {"m": 1}),
    "Level.merge_drift_bytes": ("l2.merge_drift_bytes", 1, SLOWER, CROWDED),
    "Level.part_line_drift": ("l2.part_line_drift", 1, FASTER, CROWDED | {"tile_k": 32}),
    "Level.stall_drift": ("l2.stall_drift", 50, SLOWER, CROWDED | {"set": STALLING}),
    "Level.load_when_busy": ("l2.load_when_busy", 50, SLOWER, CROWDED),
    "Level.misaligned_lines_per_run": ("gpc.misaligned_lines_per_run", 500, SLOWER, HOPPER | {"k": 1048}),
    "Level.uneven_cores": ("l2.uneven_cores", 0, FASTER, CROWDED),
    "Level.merge_cores": ("l2.merge_cores", 4, FASTER, {"set": SLOW_L2}),
    "Level.merge_share": ("l2.merge_share", 0, SLOWER, {"set": MERGING}),
    "Level.drift_bytes": ("l2.drift_bytes", 1, FASTER, ASCEND | {"m": 128 * 24}),
}
TESTED_BELOW = {"Pipe.counts_latency", "Pipe.latency_cycles_of"}
TESTED_WITH_VECTOR_CORES = {
    "Arch.cross_core_flag_cycles",
    "Arch.vector_start_cycles",
    "Arch.vector_start_cycles_per_core",
    "Pipe.elements_per_cycle_of",
}


def holds_numbers(annotation):
    return annotation in (int, float, bool) or any(map(holds_numbers, get_args(annotation)))


def test_every_field_has_a_probe():
    fields = {
        f"{record.__name__}.{name}"
        for record in (Arch, Buffer, Pipe, Level)
        for name, field in record.model_fields.items()
        if holds_numbers(field.annotation)
    }
    assert fields ^ {*PROBES, *TESTED_BELOW, *TESTED_WITH_VECTOR_CORES} == set()


@pytest.mark.parametrize("field", PROBES)
def test_a_number_moves_the_time_the_right_way(field):
    key, value, direction, *needs = PROBES[field]
    assert field.partition(".")[2] in key or field == "Arch.kernels"
    case = dict(*needs)
    if "arch" not in case:
        case = CASE | {"arch": toy({"cores": 4, "dram.bytes_per_cycle": 32}, l2=cache(50_000))} | case
    before = simgemm.simulate(**case).time_us
    after = simgemm.simulate(**case | {"set": case.get("set", {}) | {key: value}}).time_us
    assert direction * (after / before - 1) > 1e-3


def test_a_pipe_may_count_latency_as_busy():
    # The two loads are under way from 0 until 164 of 424 cycles.
    result = simgemm.simulate(arch="toy", m=32, n=32, k=32, set={"load.counts_latency": True})
    assert result.pipes["load"].busy == pytest.approx(164 / 424)


@pytest.mark.parametrize(("dtype", "cycles"), [("f16", 424 + 500), ("bf16", 424)])
def test_a_type_may_have_a_latency_of_its_own(dtype, cycles):
    table = toy().model_dump()
    table["pipes"]["matrix"]["latency_cycles_of"] = {"f16": 500}
    assert simgemm.simulate(arch=Arch(**table), m=32, n=32, k=32, dtype=dtype).cycles == cycles
