"""The orders that were worked out by hand from the two libraries' schedulers."""

import numpy as np
import pytest

from simgemm.cases.case import Layer, resolve


def work_of(arch, rows, columns, **values):
    values |= {"arch": arch, "m": 128 * rows, "n": 128 * columns, "k": 64, "tile": "128x128x64"}
    phase = resolve(Layer(values, "in a test")).program.phases[0]
    return phase, phase.work.locate(np.arange(phase.work.count))


def order_of(arch, rows, columns, **values):
    _, items = work_of(arch, rows, columns, **values)
    tiles = zip(items.m0 // 128, items.n0 // 128, items.real, strict=True)
    return " ".join(f"{m}{n}" if real else "--" for m, n, real in tiles)


@pytest.mark.parametrize(
    ("rows", "columns", "swizzle", "raster", "expected"),
    [
        (2, 3, 1, "AlongN", "00 10 11 01 02 12"),
        (2, 3, 1, "AlongM", "00 01 02 12 11 10"),
        (3, 5, 2, "AlongN", "00 01 11 10 20 21 22 23 13 12 02 03 04 14 24"),
        (3, 5, 2, "AlongM", "00 10 11 01 02 12 13 03 04 14 24 23 22 21 20"),
        (4, 4, 2, "AlongN", "00 01 11 10 20 21 31 30 32 33 23 22 12 13 03 02"),
        (4, 3, 3, "AlongM", "00 10 20 21 11 01 02 12 22 32 31 30"),
        (4, 3, 3, "Heuristic", "00 10 20 21 11 01 02 12 22 32 31 30"),
        (2, 3, 1, "Heuristic", "00 10 11 01 02 12"),
    ],
)
def test_mutlass(rows, columns, swizzle, raster, expected):
    assert order_of("mtt-s5000", rows, columns, swizzle_size=swizzle, raster_order=raster) == expected


@pytest.mark.parametrize(
    ("rows", "columns", "swizzle", "expected"),
    [
        (2, 3, 1, "00 01 02 10 11 12"),
        (4, 4, 2, "00 10 01 11 02 12 03 13 20 30 21 31 22 32 23 33"),
        (2, 3, 8, "00 10 01 11 02 12 -- --"),
    ],
)
def test_cutlass(rows, columns, swizzle, expected):
    values = {"tile_order": "cutlass", "swizzle": swizzle, "raster_order": "along-n"}
    assert order_of("h100-sxm", rows, columns, **values) == expected


def test_a_clusters_tiles_are_neighbours_and_the_grid_is_padded_to_whole_clusters():
    values = {"cluster_m": 2, "swizzle": 1, "raster_order": "along-n"}
    # Row 3 is past the edge, but its blocks fetch their halves of B for row 2.
    assert order_of("h100-sxm", 3, 2, **values) == "00 10 01 11 20 30 21 31"


def test_clusters_leave_cores_idle():
    phase, _ = work_of("h100-sxm", 16, 16, cluster_m=4, set={"idle_cores_in_clusters_of_4": 10})
    assert phase.cores == 120
