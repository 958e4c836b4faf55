"""The time of kupl-mma, against hand counts and what was measured on the chips."""

import csv
from collections import Counter

import numpy as np
import pytest
from conftest import ROOT

import simgemm

NOT_CASE_VALUES = ("format_version", "id", "time_us", "tiling_known", "held_out", "source", "notes")


def test_the_guides_atom_instruction_by_instruction():
    result = simgemm.simulate("kupl-f64")
    labels = Counter(result.trace.op(row).label for row in range(len(result.trace)))
    assert labels == {"load c": 64, "move d": 64, "load a": 2048, "load b": 1024, "mma": 4096, "store d": 64}
    assert 4096 + 128 < result.cycles < 4096 * 1.15
    assert result.buffers["za"].used_bytes == 4096


@pytest.mark.parametrize("expand_atoms", [False, True])
@pytest.mark.parametrize(("dtype", "peak_gflops"), [("f32", 2000), ("f16", 2000), ("f64", 500)])
@pytest.mark.parametrize("za_tiles", [1, 2, 3, 4])
def test_the_m4_gains_a_quarter_of_its_peak_with_each_za_tile(za_tiles, dtype, peak_gflops, expand_atoms):
    case = {"arch": "apple-m4", "m": 96, "n": 96, "k": 2048, "tile_k": 2048, "dtype": dtype, "l2": "warm"}
    result = simgemm.estimate(**case, prepacked="both", za_tiles=za_tiles, expand_atoms=expand_atoms)
    assert result.tflops * 1000 == pytest.approx(peak_gflops * za_tiles / 4, rel=0.04)


def test_with_one_tile_each_outer_product_waits_for_the_last():
    trace = simgemm.simulate("kupl-f64", arch="apple-m4", m=8, n=8, k=64, za_tiles=1).trace
    rows = [row for row in range(len(trace)) if trace.op(row).kind == "mma"]
    assert np.diff(trace.start[rows]) == pytest.approx([4] * 63)
    assert {trace.reason_name(trace.reason[row]) for row in rows[1:]} == {"ZA0 result"}


def test_threads_gain_only_where_each_has_a_unit():
    case = {"m": 512, "n": 512, "k": 512, "dtype": "f64", "prepacked": "both", "tile": "128x128x128"}
    speedups = {
        arch: simgemm.estimate(arch=arch, threads=1, **case).time_us
        / simgemm.estimate(arch=arch, threads=4, **case).time_us
        for arch in ("apple-m4", "kunpeng-920f")
    }
    assert speedups["apple-m4"] < 1.1
    assert speedups["kunpeng-920f"] == pytest.approx(4, rel=0.07)


def test_pairing_with_zero_halves_the_rate():
    case = {
        "arch": "apple-m4",
        "m": 16,
        "n": 64,
        "k": 2048,
        "dtype": "bf16",
        "prepacked": "both",
        "l2": "warm",
    }
    single, paired = (simgemm.estimate(**case, atom=f"MMA_16x64x{k}_BF16BF16F32").cycles for k in (1, 2))
    assert single / paired == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("arch", ["kunpeng-920f", "apple-m4"])
def test_whole_atoms_take_about_as_long_as_their_instructions(arch):
    case = {"arch": arch, "m": 96, "n": 64, "k": 384, "dtype": "f64", "tile": "96x64x128", "threads": 1}
    whole, expanded = (
        simgemm.estimate(**case, l2="warm", prepacked="both", expand_atoms=expand).cycles
        for expand in (False, True)
    )
    assert whole == pytest.approx(expanded, rel=0.05)


@pytest.mark.parametrize("arch", ["kunpeng-920f", "apple-m4"])
def test_folding_agrees_with_every_op(arch):
    case = {"arch": arch, "m": 1000, "n": 700, "k": 900, "dtype": "f32", "tile": "96x128x128", "threads": 4}
    assert simgemm.estimate(**case).cycles == pytest.approx(simgemm.simulate(**case).cycles, rel=0.05)


def test_packing_is_timed_unless_it_is_done_already():
    case = {"arch": "kunpeng-920f", "m": 4096, "n": 64, "k": 4096, "dtype": "f32"}
    saved_us = simgemm.estimate(**case).time_us - simgemm.estimate(**case, prepacked="a").time_us
    reading_a_us = 4096 * 4096 * 4 / (2 * 163e3)
    assert saved_us > 0.9 * reading_a_us


def test_a_small_gemm_does_not_start_a_team():
    case = {"arch": "kunpeng-920f", "m": 100, "n": 100, "k": 100}
    assert simgemm.estimate(**case).time_us < simgemm.estimate(**case, threads=304).time_us


def test_a_huge_gemm_stays_a_small_program():
    result = simgemm.estimate(arch="kunpeng-920f", m=65536, n=65536, k=65536, dtype="f64")
    assert result.ops > 10**9 and len(result.trace) < 1_000_000
    assert 0 < result.peak_share < 1


def test_the_published_rows_with_a_known_tile_are_within_a_fifth():
    errors, _ = errors_percent("kunpeng-920f", tiling_known="true")
    assert len(errors) == 19 and np.mean(errors) < 20


@pytest.mark.parametrize(("arch", "tiling_known"), [("kunpeng-920f", "true"), ("apple-m4", "false")])
def test_an_arch_states_its_error_on_the_rows_that_were_not_fitted(arch, tiling_known):
    errors, stated = errors_percent(arch, tiling_known=tiling_known, held_out="true")
    assert (stated.rows, stated.fitted) == (len(errors), False)
    assert stated.mean_error_percent == pytest.approx(np.mean(errors), abs=1)


def errors_percent(arch, **wanted):
    """Of the measured rows that have these cells; and what the arch says of its accuracy."""
    with (ROOT / "measurements" / f"{arch}.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row.items() >= wanted.items()]
    errors = []
    for row in rows:
        result = simgemm.estimate(**{name: row[name] for name in row if name not in NOT_CASE_VALUES})
        errors.append(abs(result.time_us / float(row["time_us"]) - 1) * 100)
    return errors, result.resolved.arch.accuracy["kupl-mma"]
