"""Matrix units with an array's shape.

`scalesim-cycles.csv` is the "Total Cycles" of SCALE-Sim 3.0.0 (Samajdar et al.) for GEMM layers without
stalls. SCALE-Sim gives the number of the last cycle, counted from 0.
"""

import csv
from pathlib import Path

import pytest
from timing.toys import toy

import simgemm

ROWS = list(csv.DictReader((Path(__file__).parents[1] / "data/scalesim-cycles.csv").read_text().splitlines()))


def array(rows, columns, **more):
    shape = {"array_rows": rows, "array_columns": columns, "macs_per_cycle.f16": rows * columns} | more
    return toy({"acc.capacity_bytes": 1 << 20} | {f"matrix.{key}": value for key, value in shape.items()})


def one_mma(arch, m, n, k):
    return simgemm.simulate(arch=arch, m=m, n=n, k=k, tile=(m, n, k))


def matrix_cycles(result):
    return result.pipes["matrix"].busy * result.cycles


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(row.values()))
def test_a_product_takes_scalesim_s_compute_cycles(row):
    arch = array(int(row["array_rows"]), int(row["array_columns"]), dataflow=row["dataflow"])
    result = one_mma(arch, *(int(row[axis]) for axis in "mnk"))
    assert matrix_cycles(result) == pytest.approx(int(row["scalesim_cycles"]) + 1)


@pytest.mark.parametrize(("m", "cycles"), [(64, 4 * 64), (4, 4 * 16)])
def test_folds_that_overlap_take_the_longer_of_streaming_and_filling(m, cycles):
    assert matrix_cycles(one_mma(array(16, 16, overlaps_folds=True), m, 32, 32)) == pytest.approx(cycles)


def test_folds_that_overlap_fill_and_drain_once():
    # toy's own unit has the same rate, and no shape.
    with_shape, without = (one_mma(arch, 32, 32, 32) for arch in (array(16, 16, overlaps_folds=True), toy()))
    assert with_shape.cycles - without.cycles == pytest.approx(16 + 16 + 16 - 2)


def test_empty_cells_are_padding():
    causes = one_mma(array(16, 16, overlaps_folds=True), 64, 17, 16).causes_us
    assert causes["padding"] / causes["matrix"] == pytest.approx(15 / 17)


def test_an_array_needs_both_sides():
    with pytest.raises(simgemm.SimgemmError, match="both of array_rows and array_columns"):
        toy({"matrix.array_rows": 16})
