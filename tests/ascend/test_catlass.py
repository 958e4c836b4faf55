import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.program.index import evaluate

CATLASS = {"arch": "ascend-910b1", "kernel": "catlass-pingpong"}


def phase_of(**values):
    return resolve(Layer(CATLASS | values, "a test")).program.phases[0]


def issued(phase, first=True, followed=False, variant=0):
    """Each op of a tile that has no loop, as its label and its place along k."""
    shape = next(iter(phase.census))._replace(variant=variant)
    script = phase.script(shape, first, shape if followed else None)
    return [(op.label, evaluate(op.origin[2], [0], {})) for op in script.ops]


@pytest.mark.parametrize(
    ("rows", "columns", "offset", "direction", "expected"),
    [
        (3, 3, 1, 0, "00 01 02 12 11 10 20 21 22"),
        (5, 3, 3, 0, "00 10 20 01 11 21 02 12 22 32 42 31 41 30 40"),
        (3, 5, 3, 1, "00 01 02 10 11 12 20 21 22 23 24 13 14 03 04"),
    ],
)
def test_swizzle_visits_tiles_as_catlass_does(rows, columns, offset, direction, expected):
    work = phase_of(m=128 * rows, n=256 * columns, k=64, swizzle=offset, swizzle_direction=direction).work
    items = work.locate(np.arange(work.count))
    assert " ".join(f"{m0 // 128}{n0 // 256}" for m0, n0 in zip(items.m0, items.n0, strict=True)) == expected


@pytest.mark.parametrize(("offset", "most", "cores"), [(3, 288, [1, 2, 5, 6]), (4, 256, [12, 13, 14, 15])])
def test_the_busiest_cores_are_those_in_the_optimisation_guide(offset, most, cores):
    phase = phase_of(arch="ascend-910b3", m=160, n=6144, k=2048, swizzle=offset, swizzle_direction=1)
    tiles = phase.schedule(np.arange(phase.waves))
    rows = np.bincount(tiles.lane, tiles.items.m)
    assert (rows.max(), np.flatnonzero(rows == most).tolist()) == (most, cores)


def slice_at(k):
    return [("move a", k), ("move b", k), ("mma", k)]


def loads_at(k):
    return [("load a", k), ("load b", k)]


def test_the_next_k_tile_is_loaded_before_this_one_is_multiplied():
    assert issued(phase_of(m=128, n=256, k=320, tile_k=128)) == [
        *loads_at(0),
        *loads_at(128) + slice_at(0) + slice_at(64),
        *loads_at(256) + slice_at(128) + slice_at(192),
        *slice_at(256),
        ("store d", 0),
    ]


def test_preload_moves_a_tiles_first_load_into_the_tile_before():
    phase = phase_of(m=128, n=256, k=128, tile_k=64, preload=True)
    assert issued(phase, first=False, followed=True) == [
        *loads_at(64) + slice_at(0),
        *loads_at(0) + slice_at(64),
        ("store d", 0),
    ]


def test_shuffle_k_starts_each_core_at_its_own_k_tile():
    phase = phase_of(m=512, n=256, k=192, tile_k=64, shuffle_k=True)
    assert phase.work.locate(np.arange(4)).variant.tolist() == [0, 1, 2, 0]
    assert [k for label, k in issued(phase, variant=2) if label == "mma"] == [128, 0, 64]


def test_shuffle_k_and_split_k_change_the_bits_and_the_unit_flag_does_not():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((64, 256), (256, 32)))

    def bits(**values):
        return simgemm.simulate(**CATLASS, a=a, b=b, out_dtype="f32", tile="16x32x64", **values).output

    plain, shuffled = bits(), bits(shuffle_k=True)
    assert np.array_equal(plain, bits(unit_flag=False))
    assert np.array_equal(plain[:16], shuffled[:16]), "core 0 starts at K tile 0"
    assert not np.array_equal(plain[16:], shuffled[16:])
    assert not np.array_equal(plain, bits(split_k=2))


def test_the_guides_example_fills_the_buffers_as_documented():
    buffers = simgemm.estimate("catlass-basic").buffers
    assert [buffers[name].used_bytes >> 10 for name in ("l1", "l0a", "l0b", "l0c")] == [384, 32, 64, 128]


@pytest.mark.parametrize("slower", [{"stages": 1}, {"l0_stages": 1}, {"unit_flag": False}])
def test_each_kind_of_overlap_saves_time(slower):
    case = CATLASS | {"m": 2048, "n": 2048, "k": 512, "l2": "warm"}
    assert simgemm.estimate(**case, **slower).time_us > 1.02 * simgemm.estimate(**case).time_us


def test_a_second_l0c_slot_hides_the_store_without_the_unit_flag():
    case = CATLASS | {
        "m": 2048,
        "n": 2048,
        "k": 256,
        "tile": "128x128x128",
        "dtype": "f32",
        "unit_flag": False,
    }
    assert simgemm.estimate(**case).time_us > 1.02 * simgemm.estimate(**case, l0c_stages=2).time_us


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tile": "128x256x512"}, r"l1: it needs 786432 bytes.* has 524288"),
        ({"l0_k": 128}, r"l0b: it needs 131072 bytes.* has 65536"),
        ({"tile": "256x256x128"}, r"l0c: it needs 262144 bytes.* has 131072"),
        ({"tile_m": 128, "l0_m": 64}, "to equal the L1"),
        ({"tile_k": 32, "l0_k": 64}, "at most tile_k = 32"),
        ({"dtype": "int8", "tile_m": 16}, "tile_m = 16 must be a multiple of 32"),
        ({"layout_c": "column"}, "layout_c = column. Accepted: row"),
        ({"preload": True, "stages": 1}, "second L1 slot"),
        ({"arch": "ascend-950pr", "dtype": "mxfp4", "dtype_b": "mxfp8"}, "mixes an MXFP8 A"),
        ({"DispatchPolicy": "MmadAtlasA2Pingpong<true>"}, "preload, async_preload and shuffle_k"),
    ],
)
def test_what_catlass_would_not_compile_is_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        phase_of(m=512, n=512, k=512, **values)


def test_source_is_the_guides_own_lines():
    source = simgemm.estimate("catlass-basic").resolved.kernel.source()
    for text in (
        "MmadAtlasA2Pingpong<true>",
        "GemmShape<128, 256, 256>",
        "GemmShape<128, 256, 64>",
        "<1, 0>",
    ):
        assert text in source
