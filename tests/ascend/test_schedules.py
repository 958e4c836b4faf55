"""What must hold for any shape and tiling of the three cube kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simgemm
from simgemm.cases.case import Layer, read_request, resolve
from simgemm.numerics.formats import FORMATS

KERNELS = ("catlass-pingpong", "blaze-swat", "pto-gemm")
PLAIN_TYPES = ("f16", "bf16", "f32", "int8")
LAYOUTS = ("row", "column", "fractal-nz", "fractal-zn")


@st.composite
def cases(draw, kernel):
    def among(*choices):
        return draw(st.sampled_from(choices))

    dtype = among(*PLAIN_TYPES, *(("mxfp4", "mxfp8", "mxfp8_e5m2") if kernel == "pto-gemm" else ()))
    l0_k = among(64, 128) if FORMATS[dtype].block else among(32, 64)
    case = {"arch": "ascend-950pr", "kernel": kernel, "dtype": dtype, "batch": among(1, 1, 2)}
    case |= {"m": draw(st.integers(1, 150)), "n": draw(st.integers(1, 150)), "k": draw(st.integers(1, 900))}
    case |= {"out_dtype": "int32" if dtype == "int8" else "f32", "set": {"cores": among(2, 5)}}
    case |= {"tile_m": among(32, 64), "tile_n": among(32, 64), "l0_k": l0_k, "tile_k": l0_k * among(1, 2, 3)}
    case |= {"stages": among(1, 2, 3), "l0_stages": among(1, 2, 3), "l0c_stages": among(1, 2)}
    case |= {"layout_a": among(*LAYOUTS), "layout_b": among(*LAYOUTS)}
    if kernel == "blaze-swat":
        merges = {"edge_merge_m": among(1, 2)} if case["m"] > 64 else {}
        return case | merges | {"has_bias": among(False, True), "tile_k": case["tile_k"] + among(0, 32)}
    case |= {"unit_flag": among(False, True), "shuffle_k": among(False, True), "blocks": among(2, 3, 7)}
    if kernel == "pto-gemm":
        case |= {
            "stepKb": among(1, 2, 3),
            "single_core_m": among(None, 50, 128),
            "single_core_n": among(None, 83),
        }
        return case | {"mx_scale_para": among(1, 2, 3) if FORMATS[dtype].block else None}
    case |= {
        "swizzle": among(1, 2, 3),
        "swizzle_direction": among(0, 1),
        "layout_a": among(*LAYOUTS, "ZZ", "NN"),
    }
    case |= {"preload": case["stages"] > 1 and among(False, True), "tile_k": case["tile_k"] + among(0, 32)}
    return case | {"split_k": among(1, 2) if case["k"] > case["tile_k"] else 1}


def check_exact_on_small_integers(case):
    random, dtype = np.random.default_rng(0), FORMATS[case["dtype"]]
    batch, m, n, k = (case[name] for name in ("batch", "m", "n", "k"))
    a, b = random.integers(-3, 4, (batch, m, k)), random.integers(-3, 4, (batch, k, n))
    arrays = {
        "a": a.astype(np.float32).astype(dtype.storage),
        "b": b.astype(np.float32).astype(dtype.storage),
    }
    if dtype.block:
        powers_a, powers_b = (
            random.integers(0, 3, size) for size in ((batch, m, -(-k // 32)), (batch, -(-k // 32), n))
        )
        a, b = a << powers_a.repeat(32, 2)[..., :k], b << powers_b.repeat(32, 1)[:, :k]
        arrays |= {"scale_a": (127 + powers_a).astype(np.uint8), "scale_b": (127 + powers_b).astype(np.uint8)}
    if case.get("has_bias"):
        arrays["bias"] = random.integers(-9, 9, n).astype(np.int32 if dtype.is_integer else np.float32)
    result = simgemm.simulate(**case, **arrays)
    assert not result.races
    assert np.array_equal(result.output, a @ b + arrays.get("bias", 0))
    assert result.peak_share < 1
    assert all(0 <= use.busy <= 1 for use in result.pipes.values())
    assert simgemm.estimate(**case).ops == len(result.trace.start)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("examples", [20, pytest.param(400, marks=pytest.mark.full)])
def test_any_schedule_gives_the_exact_product_of_small_integers(kernel, examples):
    settings(max_examples=examples)(given(cases(kernel))(check_exact_on_small_integers))()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 7, 7), (1000, 1001, 1003), (12544, 32, 27), (2058, 2300, 64)]
)
def test_default_tiles_cover_the_output_once_and_match_the_census(kernel, shape):
    values = {"arch": "ascend-950pr", "kernel": kernel} | dict(zip("mnk", shape, strict=True))
    phase = resolve(Layer(values, "a test")).program.phases[0]
    items = phase.work.locate(np.arange(phase.work.count))
    writes = np.zeros(shape[:2], np.int8)
    for m0, n0, m, n in zip(items.m0, items.n0, items.m, items.n, strict=True):
        writes[m0 : m0 + m, n0 : n0 + n] += 1
    assert (writes == 1).all()
    assert phase.census == simgemm.program.Work.census(phase.work)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("out_dtype", ["f16", "bf16", "f32"])
def test_each_kernel_writes_each_output_type(kernel, out_dtype):
    result = simgemm.simulate(
        arch="ascend-950pr", kernel=kernel, m=20, n=40, k=70, out_dtype=out_dtype, verify=True
    )
    assert result.verified
    assert result.output.dtype == FORMATS[out_dtype].storage


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fixed", [{}, {"baseM": 64}, {"tile_k": 128, "stages": 3}])
def test_search_spaces_are_small_legal_and_keep_what_was_given(kernel, fixed):
    values = {"arch": "ascend-950pr", "kernel": kernel, "m": 700, "n": 900, "k": 2048}
    request = read_request(Layer(values | fixed, "a test"))
    points = list(request.family.search_space(request.problem, request.arch, request.given))
    assert 3 < len(points) < 400
    for point in points[::5]:
        assert request.changed(point).complete().values.items() >= request.given.items()
