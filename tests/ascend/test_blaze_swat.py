from itertools import product

import ml_dtypes
import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.kernels.ascend.cube.swat_work import sliding_window

UNSPLIT = {"mTailCnt": 1, "nTailCnt": 1}
UNMERGED = {"mBaseTailSplitCnt": 1, "nBaseTailSplitCnt": 1, "mTailMain": 0, "nTailMain": 0}


def case_of(m, n, k, **values):
    return resolve(Layer({"arch": "ascend-950pr", "m": m, "n": n, "k": k} | values, "a test"))


def tiling_of(*shape, **values):
    return case_of(*shape, stream_k=False, **values).kernel.details()["TilingData"]


def items_of(*shape, **values):
    work = case_of(*shape, **values).program.phases[0].work
    return work.locate(np.arange(work.count))


def merged(axis, main):
    return {"mTailCnt": 2, "nTailCnt": 2, f"{axis}BaseTailSplitCnt": 2, f"{axis}TailMain": main}


@pytest.mark.parametrize(
    ("shape", "values", "base", "k_l1", "l0c_db", "cores", "rest"),
    [
        ((4096, 4096, 4096), {}, (256, 256, 64), 256, 1, 32, {}),
        ((4096, 4096, 4096), {"has_bias": True}, (256, 256, 64), 192, 1, 32, {}),
        ((4096, 4096, 4096), {"dtype": "f32"}, (256, 256, 32), 128, 1, 32, {}),
        ((1024, 1024, 1024), {}, (256, 128, 64), 256, 2, 32, {}),
        ((256, 512, 1024), {}, (256, 16, 64), 256, 2, 32, {}),
        ((1, 4096, 4096), {}, (16, 128, 128), 512, 2, 32, {}),
        ((16, 16, 16), {}, (16, 16, 16), 64, 2, 1, {}),
        ((2304, 1024, 512), {}, (256, 256, 64), 256, 1, 32, {"mTailCnt": 4, "nTailCnt": 2}),
        ((2208, 2048, 512), {}, (256, 256, 64), 256, 1, 32, merged("m", 208)),
        ((2058, 2048, 256), {}, (256, 256, 64), 256, 1, 32, merged("m", 144)),
        ((1024, 2368, 1024), {"layout_b": "column"}, (256, 256, 64), 256, 1, 32, merged("n", 160)),
    ],
)
def test_the_tiler_gives_the_worked_examples(shape, values, base, k_l1, l0c_db, cores, rest):
    expected = dict(zip(("m", "n", "k", "baseM", "baseN", "baseK"), (*shape, *base), strict=True))
    expected |= {"mL1": base[0], "nL1": base[1], "kL1": k_l1, "l1BufferNum": 2, "l0cDB": l0c_db}
    assert tiling_of(*shape, **values) == expected | {"usedCoreNum": cores} | UNSPLIT | UNMERGED | rest


@pytest.mark.parametrize(
    ("given", "follows"),
    [
        ({"baseM": 128}, {"mL1": 128, "baseN": 256, "l0cDB": 2}),
        ({"mL1": 512}, {"baseM": 512, "baseN": 128, "baseK": 32, "kL1": 128}),
        ({"baseK": 32}, {"kL1": 128}),
        ({"kL1": 32}, {"baseK": 32}),
        ({"l1BufferNum": 4}, {"kL1": 128}),
        ({"l0cDB": 2}, {"baseM": 256, "baseN": 128}),
        ({"usedCoreNum": 28}, {"mTailCnt": 3, "nTailCnt": 1}),
        ({"mTailCnt": 2}, {"nTailCnt": 4}),
        ({"nTailCnt": 1}, {"mTailCnt": 8}),
        ({"mBaseTailSplitCnt": 3, "m": 2200}, {"mTailMain": 224}),
    ],
)
def test_the_other_fields_follow_an_override(given, follows):
    tiling = tiling_of(**{"m": 2304, "n": 1024, "k": 512} | given)
    assert {name: tiling[name] for name in given | follows} == given | follows


def test_tiling_data_can_be_given_back_as_it_is():
    tiling = tiling_of(2208, 2048, 512)
    assert case_of(**tiling).values == case_of(2208, 2048, 512).values


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (8, "00 10 20 30 01 11 21 31 41 51 61 71 40 50 60 70"),
        (9, "00 10 20 30 01 11 21 31 41 51 61 71 81 40 50 60 70 80"),
        (6, "00 10 20 30 40 50 01 11 21 31 41 51"),
    ],
)
def test_the_windows_last_band_is_tall(rows, expected):
    places = zip(*sliding_window(np.arange(rows * 2), rows, 2), strict=True)
    assert " ".join(f"{row}{column}" for row, column in places) == expected


def test_the_last_wave_is_cut_into_a_piece_for_each_core():
    last = items_of(2304, 1024, 512).take(np.arange(32, 64))
    assert set(zip(last.m, last.n, strict=True)) == {(64, 128)}
    origins = [(last.m0[core], last.n0[core]) for core in (0, 1, 4, 8)]
    assert origins == [(1280, 0), (1344, 0), (1280, 128), (1536, 0)]


@pytest.mark.parametrize(("m", "ends"), [(2208, [208, 208]), (2058, [144, 122])])
def test_merging_evens_out_the_last_rows(m, ends):
    items = items_of(m, 2048, 256, mTailCnt=1, nTailCnt=1)
    heights = dict(sorted(zip(items.m0, items.m, strict=True)))
    assert list(heights.values()) == [256] * 7 + ends


@pytest.mark.parametrize(("layout_b", "width"), [("row", 86), ("fractal-nz", 88), ("fractal-zn", 96)])
def test_pieces_of_a_fractal_operand_are_rounded_up(layout_b, width):
    items = items_of(2304, 1024, 64, dtype="f32", layout_b=layout_b, mTailCnt=1, nTailCnt=3)
    assert items.n[32:35].tolist() == [width, width, 256 - 2 * width]


def test_splitting_the_last_wave_saves_time():
    case = {"arch": "ascend-950pr", "m": 2304, "n": 1024, "k": 2048}
    assert simgemm.estimate(**case).time_us < 0.8 * simgemm.estimate(**case, **UNSPLIT).time_us


def test_the_bias_goes_through_the_bias_table_once_for_each_tile():
    result = simgemm.simulate(arch="ascend-950pr", m=256, n=512, k=512, tile="128x256x128", has_bias=True)
    assert result.bytes_moved["bias_table"] == 4 * 256 * 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mTailCnt": 8, "nTailCnt": 2}, "needs 64 blocks for the last wave's 4 tiles"),
        ({"mBaseTailSplitCnt": 10}, "more than the 9 tiles along m"),
        ({"mBaseTailSplitCnt": 2, "mTailMain": 128}, "leaves 384 for the last"),
        ({"baseM": 128, "l0_m": 64}, "conflict"),
        ({"baseM": 100}, "multiple of 16"),
        ({"transB": True}, "give layout_b"),
        ({"isHf32": 1}, "dtype = hf32"),
        ({"layout_a": "ZZ"}, "layout_a = fractal-zz"),
        ({"arch": "ascend-910b1", "kernel": "blaze-swat"}, "does not run on ascend-910b1"),
    ],
)
def test_impossible_tilings_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        case_of(2304, 1024, 512, **{"kernel": "blaze-swat"} | values)


TOLERANCES = {np.float16: 1e-3, ml_dtypes.bfloat16: 2e-2, np.float32: 1e-4}
# ND and NZ, each plain and transposed.
LAYOUTS = ("ND", "DN", "NZ", "ZN")
SHAPES = {
    "small": (16, 16, 16),
    "square": (128, 128, 128),
    "oblong": (64, 192, 96),
    "many tiles": (300, 288, 272),
    "irregular": (77, 131, 259),
}
GUIDES_CHECK = list(product(TOLERANCES, LAYOUTS, LAYOUTS, (False, True), SHAPES.values()))


@pytest.mark.parametrize("every", [17, pytest.param(1, marks=pytest.mark.full)])
def test_the_guides_480_cases_are_within_its_tolerances(every):
    assert len(GUIDES_CHECK) == 480
    random = np.random.default_rng(0)
    for dtype, layout_a, layout_b, has_bias, (m, n, k) in GUIDES_CHECK[::every]:
        a, b = (random.uniform(-1, 1, shape).astype(dtype) for shape in ((m, k), (k, n)))
        bias = random.uniform(-1, 1, n).astype(np.float32) * has_bias
        values = {"layout_a": layout_a, "layout_b": layout_b} | ({"bias": bias} if has_bias else {})
        result = simgemm.estimate(arch="ascend-950pr", a=a, b=b, has_bias=has_bias, **values)
        exact = a.astype(np.float64) @ b.astype(np.float64) + bias
        assert not result.races
        assert result.output.dtype == dtype
        tolerance = TOLERANCES[dtype]
        np.testing.assert_allclose(
            result.output.astype(np.float64), exact, tolerance, tolerance, err_msg=str(result.case)
        )
