import numpy as np
import pytest

import simgemm
from simgemm.kernels.generic.plain import passes
from simgemm.operators.elementwise import FORMS

X = np.array([[3, 4], [0, -2]], np.float32)


@pytest.mark.parametrize("function", FORMS)
@pytest.mark.parametrize(("arch", "dtype"), [("toy", "f32"), ("ascend-910b1", "bf16")])
def test_every_function_matches_float64(arch, dtype, function):
    case = {"op": "elementwise", "m": 37, "n": 70, "batch": 2, "tile_m": 8, "stages": 2}
    assert simgemm.simulate(**case, arch=arch, dtype=dtype, function=function, verify=True).verified


@pytest.mark.parametrize(
    ("function", "arrays", "expected"),
    [
        ("rms_norm", {"gain": [1, 2]}, [[3 / 12.5**0.5, 8 / 12.5**0.5], [0, -(8**0.5)]]),
        ("layer_norm", {"gain": [1, 2]}, [[-1, 2], [1, -2]]),
        ("rotary", {"y": [np.pi / 2, 0]}, [[-4, 3], [0, -2]]),
        ("row_mean", {}, [3.5, -1]),
        ("scale_rows", {"y": [2, 3]}, [[6, 8], [0, -6]]),
    ],
)
def test_results_by_hand(function, arrays, expected):
    given = {name: np.array(each, np.float32) for name, each in arrays.items()}
    output = simgemm.simulate(arch="toy", function=function, x=X, **given).output
    assert output == pytest.approx(np.array(expected), abs=1e-5)


def test_wrong_arithmetic_fails_verification(monkeypatch):
    monkeypatch.setitem(passes.PASSES, "rms_norm", passes.PASSES["layer_norm"])
    assert not simgemm.simulate(
        arch="toy", op="elementwise", function="rms_norm", m=8, n=64, verify=True
    ).verified


def test_a_large_pass_takes_what_the_card_took():
    """From profiler traces on an H100: torch.mul of 8192 x 14336 in bf16 is bound by the main memory."""
    result = simgemm.estimate(arch="h100-sxm", op="elementwise", function="multiply", m=8192, n=14336)
    assert result.time_us == pytest.approx(227.1, rel=0.1)
    assert result.bound.startswith("Bound by dram")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"function": "rms", "x": X}, "Accepted|Did you mean"),
        ({"function": "add", "x": X}, "takes x and y"),
        ({"function": "add", "x": X, "y": X[0]}, r"needs \(2, 2\)"),
        ({"op": "elementwise", "function": "softmax", "m": 4, "n": 64, "tile_n": 32}, "whole rows"),
    ],
)
def test_mistakes(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.simulate(arch="toy", **values)
