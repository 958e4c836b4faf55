"""The memory effects that the Ascend archs use, each against a hand calculation."""

from math import exp

import pytest

import simgemm

PLAIN = {
    "mte2.overhead_cycles": 0,
    "mte2.cycles_per_line": 0,
    "mte2.bytes_per_cycle": 16,
    "fixpipe.bytes_per_cycle": 16,
    "l2.miss_slowdown": 0,
    "l2.same_address_cores": 32,
    "l2.drift_bytes": 1e12,
}
COPY_CYCLES = 64 * 64 * 2 / 16


def hold_cycles(label, changes, **values):
    """How long each op with this label holds its pipe, in a GEMM of 64 x 64 x 64 tiles."""
    case = {
        "arch": "ascend-950pr",
        "kernel": "catlass-pingpong",
        "m": 64,
        "n": 64,
        "k": 64,
        "tile": "64x64x64",
    }
    trace = simgemm.simulate(**case | values, unit_flag=False, set=PLAIN | changes).trace
    rows = [trace.templates[template].op.label == label for template in trace.template]
    return (trace.release - trace.start)[rows]


@pytest.mark.parametrize(("l2", "factor"), [("cold", 2.5), ("warm", 1)])
def test_a_miss_slows_a_load(l2, factor):
    assert hold_cycles("load a", {"l2.miss_slowdown": 1.5}, l2=l2) == pytest.approx([COPY_CYCLES * factor])


@pytest.mark.parametrize(("shuffle_k", "missing_share"), [(False, 1), (True, 1 / 4)])
def test_only_cores_in_step_wait_for_the_same_miss(shuffle_k, missing_share):
    holds = hold_cycles("load a", {"l2.miss_slowdown": 1}, n=256, k=256, shuffle_k=shuffle_k)
    assert holds == pytest.approx([COPY_CYCLES * (1 + missing_share)] * 16)


@pytest.mark.parametrize(("label", "factor"), [("load a", 3), ("load b", 1)])
def test_too_many_cores_on_one_address_take_turns(label, factor):
    holds = hold_cycles(label, {"l2.same_address_cores": 4}, n=64 * 12)
    assert holds == pytest.approx([COPY_CYCLES * factor] * 12)


def test_the_crowd_on_an_address_thins_as_cores_drift_apart():
    changes = {"cores": 12, "l2.same_address_cores": 4, "l2.drift_bytes": 2 * 64 * 64 * 2}
    holds = hold_cycles("load a", changes, n=64 * 24)
    assert sorted(holds) == pytest.approx([COPY_CYCLES] * 12 + [COPY_CYCLES * 3 * exp(-1 / 2)] * 12)


@pytest.mark.parametrize(("n", "misaligned_share"), [(128, 0), (120, 1 / 2), (124, 3 / 4)])
def test_rows_that_start_off_32_bytes_slow_a_store(n, misaligned_share):
    holds = hold_cycles("store d", {"fixpipe.align_bytes": 32, "fixpipe.misaligned_slowdown": 2}, n=n)
    assert holds.sum() == pytest.approx(64 * n * 2 / 16 * (1 + 2 * misaligned_share))


def test_tiles_of_an_odd_width_start_off_the_alignment_whatever_the_pitch():
    changes = {"mte2.align_bytes": 256, "mte2.misaligned_cycles_per_run": 10}
    holds = hold_cycles("load b", changes, n=384, tile="64x192x64")
    assert holds == pytest.approx([3 * COPY_CYCLES + 64 * 10 / 2] * 2)
