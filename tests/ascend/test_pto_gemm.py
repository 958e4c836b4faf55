import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.program.index import evaluate

PTO = {"arch": "ascend-950pr", "kernel": "pto-gemm", "layout_b": "column"}
CUBED = {"m": 6144, "n": 6144, "k": 6144}
GUIDE = {"m": 2040, "n": 8100, "k": 8192, "dtype": "mxfp4"}
GUIDES_TABLE = {
    "singleCoreM": 512,
    "singleCoreK": 8192,
    "singleCoreN": 1024,
    "baseM": 256,
    "baseK": 256,
    "baseN": 256,
    "stepM": 1,
    "stepKa": 2,
    "stepKb": 2,
    "stepN": 1,
    "mxScalePara": 4,
}


def case_of(**values):
    return resolve(Layer(PTO | values, "a test"))


@pytest.mark.parametrize(
    ("values", "blocks", "panel", "base", "steps", "scales", "l1_kib"),
    [
        (CUBED | {"arch": "ascend-910b1"}, 24, (1536, 1024), (128, 256, 64), 4, None, 384),
        (CUBED | {"dtype": "mxfp8_e5m2", "blocks": 32}, 32, (1536, 768), (128, 256, 128), 4, 8, 480),
        (GUIDE, 32, (512, 1024), (256, 256, 256), 2, 4, 320),
    ],
)
def test_the_defaults_are_the_samples_tilings(values, blocks, panel, base, steps, scales, l1_kib):
    case = case_of(**values)
    tiling = case.kernel.details()["PTO tiling"]
    assert (tiling["blockDim"], (tiling["singleCoreM"], tiling["singleCoreN"])) == (blocks, panel)
    assert (tiling["baseM"], tiling["baseN"], tiling["baseK"]) == base
    assert (tiling["stepKa"], tiling["stepKb"], tiling.get("mxScalePara")) == (steps, steps, scales)
    assert case.program.buffer_bytes()["l1"] == l1_kib << 10


def test_the_guides_table_is_accepted_as_it_stands_and_is_the_scenario():
    assert case_of(**GUIDE, **GUIDES_TABLE).values == simgemm.estimate("pto-mxfp4").case


@pytest.mark.parametrize(
    ("values", "depths"),
    [
        ({"baseK": 32, "stepKa": 8}, (32, 256, 256)),
        ({"stepKa": 8, "stepKb": 4}, (64, 512, 256)),
        ({"tile_k": 128, "stepKa": 4}, (32, 128, 128)),
        ({"tile_k": 96}, (32, 96, 96)),
        ({"stages": 4}, (64, 128, 128)),
    ],
)
def test_depths_follow_from_steps(values, depths):
    case = case_of(**CUBED, **values).values
    assert (case["l0_k"], case["tile_k"], case["tile_k_b"]) == depths


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tile_k": 512, "baseK": 256, "stepKa": 1}, "tile_k = 512 and stepKa = 1 conflict"),
        ({"tile_k_b": 512, "baseK": 256, "stepKb": 1}, "tile_k_b = 512 and stepKb = 1 conflict"),
        ({"tile_k": 384, "baseK": 256}, "multiple of 256"),
        ({"baseK": 32}, "multiple of 64"),
        ({"stepM": 2}, "L1 must hold all 8192 of their k"),
        ({"singleCoreK": 4000}, "multiple of 64"),
        ({"scaleK": 256}, "k / 32"),
        ({"mxScalePara": 64, "stepKa": 2}, "does not fit l1"),
        ({"dtype": "f16", "mxScalePara": 4}, "needs a type with scales"),
        ({"out_dtype": "e4m3"}, "Accepted: f16, bf16, f32"),
        ({"arch": "ascend-910b1"}, "cannot multiply mxfp4"),
    ],
)
def test_impossible_tilings_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        case_of(**GUIDE | values)


def test_blocks_go_down_the_panels_and_walk_their_own_row_by_row():
    phase = case_of(**GUIDE).program.phases[0]
    tiles, _, lane, _ = phase.schedule(np.arange(phase.waves))
    assert list(zip(tiles.m0[:5], tiles.n0[:5], strict=True)) == [
        *[(0, 0), (512, 0), (1024, 0), (1536, 0)],
        (0, 1024),
    ]
    assert tiles.m[lane == 31].tolist() == [256] * 4 + [248] * 4
    assert tiles.n[lane == 31].tolist() == [256, 256, 256, 164] * 2


def test_scales_are_loaded_once_for_several_l1_tiles():
    phase = case_of(m=256, n=256, k=2048, dtype="mxfp4", stepKa=2, stepKb=1, mxScalePara=2).program.phases[0]
    ops = phase.script(next(iter(phase.census))).ops
    loads = [(op.tensor.name, evaluate(op.origin[2], [0], {}), op.size[2]) for op in ops if op.kind == "load"]
    assert loads[:9] == [
        *[("a", 0, 512), ("scale_a", 0, 1024), ("b", 0, 256), ("scale_b", 0, 512)],
        ("b", 256, 256),
        *[("a", 512, 512), ("b", 512, 256), ("scale_b", 512, 512)],
        ("b", 768, 256),
    ]


def test_32_blocks_take_two_waves_on_28_cores():
    ratio = (
        simgemm.estimate("pto-mxfp4", arch="ascend-950pr-28").time_us / simgemm.estimate("pto-mxfp4").time_us
    )
    assert 1.85 < ratio < 2.05
