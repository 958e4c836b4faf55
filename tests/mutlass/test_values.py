"""The bits of both kernels, against float64, hand-written sums and the H100."""

from fractions import Fraction
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import simgemm

SCENARIOS = ["mutlass-sgemm", "mutlass-f16", "mutlass-fp8", "mutlass-fp8-scaled", "mutlass-builder"]
RAGGED = {"m": 264, "n": 136, "k": 200, "set": {"cores": 2}}
E4M3 = ml_dtypes.float8_e4m3fn


def verified(scenario=None, **values):
    result = simgemm.simulate(scenario, verify=True, **values)
    return result.verified and not result.races


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_on_a_ragged_shape(scenario):
    assert verified(scenario, alpha=1.5, beta=-0.5, **RAGGED)


@pytest.mark.full
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_as_shipped(cli, scenario):
    assert cli("run", scenario, "--verify").status == 0


@pytest.mark.parametrize("arch", ["mtt-s4000", "mtt-s5000"])
def test_every_layout(arch):
    for a, b, c in product(("row", "column"), repeat=3):
        assert verified(arch=arch, m=72, n=40, k=88, layout_a=a, layout_b=b, layout_c=c, beta=1)


@pytest.mark.parametrize(
    "values",
    [
        {"arch": "mtt-s4000", "dtype": "int8", "alpha": 2, "beta": 3},
        {"arch": "mtt-s4000", "dtype": "tf32", "split_k": 3, "has_bias": True},
        {"arch": "mtt-s4000", "dtype": "bf16", "tile_k": 16, "k": 77},
        {"arch": "mtt-s5000", "dtype": "f32", "kernel": "mutlass-two-stage", "k": 3},
        {"arch": "mtt-s5000", "dtype": "int8", "alpha": 0.5},
        {"arch": "mtt-s5000", "dtype": "e5m2", "dtype_b": "e4m3", "promote_k": 64},
        {"arch": "h100-sxm", "tile": "64x64x64", "schedule": "ping-pong", "beta": 1, "has_bias": True},
        {"arch": "h100-sxm", "tile": "128x128x64", "schedule": "cooperative", "stages": 2, "cluster_m": 2},
        {"arch": "h100-sxm", "tile": "24x64x64", "split_k": 2, "alpha": 2, "layout_c": "column"},
        {"arch": "h100-sxm", "m": 131, "n": 77, "k": 99},
        {"arch": "h100-sxm", "dtype": "e4m3", "tile_k": 32, "promote_k": 128, "n": 144, "k": 400},
    ],
    ids=str,
)
def test_types_and_schedules(values):
    assert verified(**RAGGED | values)


@pytest.mark.parametrize("order", ["separate", "iterative"])
@pytest.mark.parametrize(
    ("tile", "groups"),
    [("128x128x64", (128, 128, 256)), ("128x256x32", (2, 1, 32)), ("384x64x64", (96, 16, 128))],
)
def test_other_granularities(order, tile, groups):
    values = {f"scale_group_{axis}": group for axis, group in zip("mnk", groups, strict=True)}
    assert verified("mutlass-fp8-scaled", tile=tile, scaling_order=order, **RAGGED | values | {"k": 600})


def fused(x, y, z):
    """x y + z in exact fractions, then rounded."""
    exact = np.frompyfunc(
        lambda *each: float(Fraction(each[0]) * Fraction(each[1]) + Fraction(each[2])), 3, 1
    )
    return exact(*(each.astype(float) for each in (x, y, z))).astype(np.float32)


def test_each_scaling_order_gives_its_own_bits():
    random = np.random.default_rng(0)
    a, b = (random.integers(-8, 9, shape).astype(np.float32) for shape in ((8, 384), (384, 8)))
    sa, sb = (random.uniform(0.5, 2, shape).astype(np.float32) for shape in ((8, 3), (3, 1)))
    expected = dict.fromkeys(("separate", "fused", "product", "iterative"), np.zeros((8, 8), np.float32))
    for g in range(3):
        ks, x, y = range(128 * g, 128 * g + 128), sa[:, g : g + 1], sb[g]
        part = a[:, ks] @ b[ks]
        expected["separate"] = part * x * y + expected["separate"]
        expected["fused"] = fused(part * x, y, expected["fused"])
        expected["product"] = fused(part, x * y, expected["product"])
        acc = expected["iterative"] * ((sa[:, g - 1, None] * (1 / x)) * (sb[g - 1] * (1 / y)))
        for k in ks:
            acc = acc + np.outer(a[:, k], b[k])
        expected["iterative"] = acc * (x * y) if g == 2 else acc
    assert len({each.tobytes() for each in expected.values()}) == 4
    for order, bits in expected.items():
        arrays = {"a": a.astype(E4M3), "b": b.astype(E4M3), "scale_a": sa, "scale_b": sb}
        result = simgemm.simulate("mutlass-fp8-scaled", scaling_order=order, **arrays)
        assert np.array_equal(result.output, bits), order


def test_the_h100s_scaled_bits():
    data = np.load(Path(__file__).parent.parent / "data" / "hopper" / "wgmma.npz")
    a, b, d, scale_a, scale_b = (
        data[f"e4m3.scaled.{name}"] for name in ("a", "b", "d", "scale_a", "scale_b")
    )
    values = {"arch": "h100-sxm", "out_dtype": "f32", "scale_group_n": 128, "scale_group_k": 128}
    values |= {"a": a.view(E4M3), "b": b.view(E4M3).T}
    values |= {"scale_a": scale_a.view(np.float32), "scale_b": scale_b.view(np.float32).T}
    assert simgemm.simulate(**values).output.tobytes() == d.tobytes()
    assert simgemm.simulate(**values, scaling_order="separate").output.tobytes() != d.tobytes()


def test_the_epilogue_rounds_beta_c_and_alpha_acc_before_their_sum():
    random = np.random.default_rng(1)
    a, b = (random.integers(-99, 99, (16, 16)).astype(np.float32) for _ in range(2))
    c = random.standard_normal((16, 16), np.float32)
    result = simgemm.simulate("mutlass-sgemm", a=a, b=b, c=c, alpha=0.3, beta=0.7)
    assert np.array_equal(result.output, np.float32(0.3) * (a @ b) + np.float32(0.7) * c)


@pytest.mark.parametrize(("rows", "columns"), [(64, 96), (192, 48), (256, 256)])
def test_the_default_tile_holds_whole_groups_of_unusual_sizes(rows, columns):
    groups = {"scale_group_m": rows, "scale_group_n": columns, "scale_group_k": 128}
    assert simgemm.estimate(
        arch="mtt-s5000", dtype="e4m3", m=256, n=256, k=256, verify=True, **groups
    ).verified
