"""Any schedule, with any types and epilogue, verifies without a race."""

import random

import pytest

import simgemm

W8A8 = {"dtype": "int8", "scale_group_m": 1, "scale_group_n": 1}
TYPES = [{}, W8A8, W8A8 | {"dtype_b": "int4"}, {"dtype_b": "int4", "scale_group_k": 32}, {"dtype": "f32"}]
MX_TYPES = [{"dtype": "mxfp4"}, {"dtype": "mxfp8", "dtype_b": "mxfp4"}]
EPILOGUES = [{}, {"has_bias": True}, {"activation": "relu"}, {"activation": "gelu", "alpha": 2, "beta": -1}]
ROWS = {"op": "grouped", "group_rows": [1, 0, 70, 33], "m": None}
DEPTHS = {"op": "grouped", "group_depths": [192, 0, 64, 37], "k": None}
BOTH = [{"stream_k": True}, {"split_k": 2}, {"full_load": "a"}, ROWS, DEPTHS]
SCHEDULES = [
    *(
        ("catlass-pingpong", each)
        for each in (*BOTH, {"padding": "a"}, {"async_preload": True, "shuffle_k": True})
    ),
    *(("blaze-swat", each) for each in BOTH),
    ("pto-gemm", {"single_core_k": 128, "shuffle_k": True}),
    ("pto-gemm", {"baseM": 32, "baseN": 32}),
]


@pytest.mark.parametrize(("kernel", "schedule"), SCHEDULES)
def test_mixes_verify(kernel, schedule):
    draw = random.Random(f"{kernel} {schedule}")
    for _ in range(3):
        arch = "ascend-950pr" if kernel == "blaze-swat" else draw.choice(["ascend-950pr", "ascend-910b1"])
        case = {"arch": arch, "kernel": kernel, "set": {"cores": draw.choice([3, 5])}}
        case |= {"m": draw.randint(1, 140), "n": draw.randint(1, 140), "k": draw.randint(129, 400)}
        case |= {"tile": f"64x64x{draw.choice([64, 128])}", "l0_k": 64, "stages": draw.choice([2, 4])}
        case |= draw.choice(TYPES + MX_TYPES * ("950" in arch)) | draw.choice(EPILOGUES) | schedule
        result = simgemm.simulate(**case, verify=True)
        assert result.verified, (case, result.verification, result.races)
