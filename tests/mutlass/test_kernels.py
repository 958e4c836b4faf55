"""Defaults, refusals and timing of the two kernels."""

import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simgemm
from simgemm.cases.case import Layer, read_request, resolve, scenario_layer
from simgemm.kernels.shared.cublas_names import values_of_kernel_name
from simgemm.support.files import DATA

HOPPER = {"arch": "h100-sxm", "m": 4096, "n": 4096, "k": 512, "layout_b": "column"}


def case_of(scenario=None, **values):
    return resolve(*([scenario_layer(scenario)] if scenario else []), Layer(values, "in a test"))


@pytest.mark.parametrize(
    ("scenario", "values", "message"),
    [
        ("mutlass-f16", {"m": 100}, "m = 100 must be a multiple of 8"),
        ("mutlass-f16", {"n": 100}, "row-major B"),
        ("mutlass-f16", {"k": 100, "layout_a": "row"}, "k = 100 must be a multiple of 8"),
        ("mutlass-f16", {"stages": 3}, "always has 2"),
        ("mutlass-f16", {"stages": "many"}, "or auto"),
        ("mutlass-f16", {"dtype": "e4m3"}, "cannot multiply e4m3"),
        ("mutlass-f16", {"tile": "48x128x32"}, "tile_m = 48"),
        ("mutlass-f16", {"arch": "mtt-s5000"}, "only as SIMT"),
        ("mutlass-f16", {"ArchTag": "Mp22"}, "give arch"),
        ("mutlass-fp8", {"k": 1022}, "k = 1022 must be a multiple of 4"),
        ("mutlass-fp8", {"stages": 1}, "at least 2"),
        ("mutlass-fp8", {"stages": 7}, "room for 6 stages"),
        ("mutlass-fp8", {"cluster_m": 2}, "Accepted on mtt-s5000: 1."),
        ("mutlass-fp8", {"tile": "16x32x64"}, "whole number of matrix instructions"),
        ("mutlass-fp8", {"layout_a": "fractal-nz"}, "row and column"),
        ("mutlass-fp8", {"dtype": "f32"}, "dtype = tf32"),
        ("mutlass-fp8-scaled", {"scale_group_k": 192}, "multiple of tile_k = 128"),
        ("mutlass-fp8-scaled", {"scale_group_n": 96}, "must divide tile_n = 256"),
        ("mutlass-fp8-scaled", {"dtype": "f16"}, "e4m3 or e5m2"),
        (None, HOPPER | {"k": 100, "loads": "dma"}, "multiples of 16 bytes"),
        (None, HOPPER | {"tile": "256x256x64", "stages": 2}, "registers"),
    ],
)
def test_refusals(scenario, values, message):
    with pytest.raises(simgemm.SimgemmError, match=re.escape(message)):
        case_of(scenario, **values)


def test_only_contiguous_extents_need_alignment():
    assert case_of("mutlass-f16", k=101).problem.k == 101
    assert case_of("mutlass-fp8", m=101, n=103, k=1020).problem.m == 101


def test_automatic_stages_are_two_in_mutlass_and_as_many_as_fit_on_hopper():
    assert case_of("mutlass-builder").values["stages"] == 2
    assert case_of("mutlass-f16").values["stages"] == 2
    assert case_of(**HOPPER, tile="128x128x64", stages="auto").values["stages"] == 6


def test_the_builders_choices():
    def groups(scenario, **values):
        table = case_of(scenario, **values).kernel.details()["consumer groups"]
        return table["groups"], table["instruction"]

    assert groups("mutlass-fp8") == (4, "128x128x64")
    assert groups("mutlass-builder") == (4, "64x64x32")
    assert groups("mutlass-builder", layout_a="row", layout_b="column") == (1, "128x128x32")
    assert case_of("mutlass-f16").kernel.details()["builder"]["warps"] == 2


def test_two_stages_take_one_buffer_and_the_short_k_tile_comes_first():
    program = case_of("mutlass-f16", k=72).program
    assert program.buffer_bytes()["smem"] == 32 * (256 + 128) * 2
    script = program.phases[0].script(next(iter(program.phases[0].census)))
    assert [op.inside[2] for op in script.ops if op.label == "load a"] == [8, 32, 32]


@pytest.mark.parametrize("scenario", ["mutlass-f16", "mutlass-fp8-scaled", "mutlass-builder"])
def test_resolved_values_give_the_same_case(scenario):
    values = case_of(scenario).values
    assert case_of(**values).values == values


def test_source():
    source = case_of("mutlass-fp8-scaled").kernel.source()
    assert "Shape<Int<128>, Int<256>, Int<128>>" in source
    assert "mutlass::gemm::KernelTmeWarpSpecializedScaledAccum<1, 128, 128>" in source


def test_cublas_names():
    assert values_of_kernel_name("nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT") == {
        "tile_n": 256,
        "tile_m": 128,
        "tile_k": 64,
        "stages": 4,
        "cluster_n": 1,
        "cluster_m": 2,
        "schedule": "cooperative",
        "swap_ab": True,
        "raster_order": "along-m",
    }
    assert values_of_kernel_name("ampere_sgemm_128x64_nn") is None


def test_every_tiling_of_cublas_is_legal_and_the_defaults_match_its_name():
    with (DATA / "measurements" / "h100-cublas.csv").open() as file:
        names = {cell for row in csv.reader(file) for cell in row if cell.startswith("nvjet")}
    assert len(names) > 150
    for name in names:
        named = values_of_kernel_name(name)
        tile = {key: value for key, value in named.items() if key.startswith(("tile", "cluster"))}
        values = case_of(**HOPPER, **tile).values
        if named["tile_m"] == named["tile_n"]:
            del named["swap_ab"]
        assert {key: values[key] for key in named} == named, name


@given(
    st.tuples(*[st.integers(1, 20000)] * 3),
    st.sampled_from(["f16", "bf16", "tf32", "e4m3", "int8"]),
    st.sampled_from(["row", "column"]),
    st.sampled_from([1, 16]),
    st.sampled_from([0, 1]),
)
def test_hopper_has_a_default_for_every_shape(sizes, dtype, layout, step, beta):
    m, n, k = (size * step for size in sizes)
    case = case_of(arch="h100-sxm", m=m, n=n, k=k, dtype=dtype, layout_b=layout, beta=beta)
    (phase,) = (each for each in case.program.phases if each.name == "gemm")
    assert sum(shape.m * shape.n * shape.k * count for shape, count in phase.census.items()) == m * n * k


@pytest.mark.parametrize("arch", ["h100-sxm", "mtt-s4000", "mtt-s5000"])
def test_search_spaces_are_small_and_keep_given_values(arch):
    request = read_request(Layer({"arch": arch, "m": 3000, "n": 2000, "k": 512, "tile_m": 128}, "in a test"))
    space = list(request.family.search_space(request.problem, request.arch, request.given))
    assert 4 < len(space) <= 300
    assert {point["tile_m"] for point in space} == {128}


def test_ping_pong_hides_the_epilogue():
    small = HOPPER | {"m": 512, "n": 512, "set": {"cores": 2}}
    times = {
        schedule: simgemm.estimate(**small, tile="128x128x64", schedule=schedule).time_us
        for schedule in ("ping-pong", "cooperative")
    }
    assert times["ping-pong"] < 0.97 * times["cooperative"]


def test_scaling_costs_time_on_the_vector_pipe():
    separate, product = (
        simgemm.estimate(
            "mutlass-fp8-scaled", k=8192, scaling_order=order, set={"vector.elements_per_cycle": 32}
        )
        for order in ("separate", "product")
    )
    # 2 tiles or more on a core x 64 groups x 128 x 256 elements x 3 passes, 32 at a time.
    assert separate.cycles > 2 * 64 * 128 * 256 * 3 / 32 > product.cycles * 0.75


def test_the_guides_sample_which_no_fit_saw():
    result = simgemm.estimate("mutlass-sgemm", m=4096, n=4096, k=1024, layout_b="column", layout_c="column")
    assert result.time_us == pytest.approx(2925.89, rel=0.2)
