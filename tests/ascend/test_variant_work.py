"""How the variants divide the work, when the vendor picks them, and what they cost."""

from collections import Counter

import numpy as np
import pytest

import simgemm
from simgemm.arch import Arch, load_arch
from simgemm.cases.case import Layer, resolve, scenario_layer
from simgemm.kernels.ascend.cube.tile_table import Role
from simgemm.support import files

A2, A5 = {"arch": "ascend-910b3"}, {"arch": "ascend-950pr"}
W8A8 = {"dtype": "int8", "scale_group_m": 1, "scale_group_n": 1}
SCENARIOS = [
    name
    for name in files.shipped("scenario")
    if name.startswith(("catlass", "blaze", "pto")) and scenario_layer(name).get("op") != "attention"
]


def case_of(chip, m, n, k, **values):
    return resolve(Layer(chip | {"m": m, "n": n, "k": k} | values, "a test"))


def tiles_of(scenario):
    work = resolve(scenario_layer(scenario)).program.phases[0].work
    tiles = work.locate(np.arange(work.count))
    return tiles.take(tiles.real)


def test_catlass_s_worked_partition():
    tiles = tiles_of("catlass-stream-k")
    parts = tiles.take(tiles.role == Role.PART)
    assert np.bincount(parts.block, parts.k // 256).tolist() == [7] * 8 + [6] * 12
    assert (parts.k[parts.tile == 0][np.argsort(parts.k0[parts.tile == 0])] // 256).tolist() == [7, 7, 2]
    assert tiles.role[tiles.block == 2].tolist() == [
        Role.WHOLE,
        Role.PART,
        Role.PART,
        Role.REDUCTION,
        Role.WHOLE,
    ]
    assert np.sum(tiles.role == Role.WHOLE) == 40


def test_blaze_s_worked_partition():
    tiles = tiles_of("blaze-stream-k")
    assert Counter(tiles.role.tolist()) == {Role.WHOLE: 32, Role.PART: 32, Role.REDUCTION: 32}
    parts = tiles.take(tiles.role == Role.PART)
    assert (parts.tile == parts.block // 8).all() and (parts.k0 == parts.block % 8 * 1024).all()
    assert set(tiles.m[tiles.role == Role.REDUCTION].tolist()) == {32}


@pytest.mark.parametrize(
    ("chip", "shape", "expected"),
    [
        (A2, (128, 256, 1024), {}),
        (A2, (128, 256, 2048), {"split_k": 4}),
        (A2, (256, 512, 5120), {}),
        (A2, (256, 512, 6144), {"split_k": 5}),
        (A2, (128, 256, 12288), {"split_k": 20}),
        (A2, (1024, 1536, 4096), {"stream_k": True}),
        (A2, (1024, 1536, 3072), {}),
        (A2, (1152, 1024, 4096), {}),
        (A2, (4096, 4096, 1023), {"padding": "a"}),
        (A2, (4096, 4095, 1023), {"padding": "both"}),
        (A2, (16, 63, 63), {}),
        (A5, (2304, 1024, 8192), {"stream_k": True}),
        (A5, (2304, 1000, 8192), {}),
        (A5, (256, 512, 3841), {"stream_k": True}),
        (A5, (256, 512, 3840), {}),
        (A5, (64, 9000, 256), {"full_load": "a"}),
        (A5, (64, 8192, 256), {}),
        (A5, (9000, 64, 256), {"full_load": "b"}),
        (A5, (256, 16384, 1024), {}),
        (A5, (2048, 2038, 256), {"output_route": "ub"}),
    ],
)
def test_the_vendor_s_choice(chip, shape, expected):
    plain = {
        "split_k": 1,
        "stream_k": False,
        "full_load": "none",
        "padding": "none",
        "output_route": "fixpipe",
    }

    def chosen(**given):
        values = case_of(chip, *shape, **given).values
        return {name: values[name] for name, usual in plain.items() if values.get(name, usual) != usual}

    assert chosen() == expected
    assert chosen(tile_m=128) == {}
    assert not chosen(split_k=1).keys() & {"split_k", "stream_k"}
    assert not case_of(chip, *shape, split_k=1).values.get("shuffle_k")


def test_a_full_load_gets_the_library_s_tiling():
    # 64 x 256 x 4 B leaves two L0C slots, and two slices of 256 x 64 reach 48 KiB. Four such fit beside A.
    tiling = case_of(A5, 64, 9000, 256).kernel.details()["TilingData"]
    names = ("baseM", "baseN", "baseK", "kL1", "l1BufferNum", "l0cDB", "mTailCnt", "nTailCnt")
    assert [tiling[name] for name in names] == [64, 256, 64, 128, 4, 2, 1, 8]


@pytest.mark.parametrize("dtype", ["mxfp4", "mxfp8"])
def test_mx_types_just_run_on_a_950(dtype):
    assert simgemm.simulate(**A5, m=300, n=260, k=1100, dtype=dtype, verify=True).verified


def test_a_thin_mxfp4_product_s_slices_stay_within_what_mmad_takes():
    assert case_of(A5, 7, 256, 7168, dtype="mxfp4").values["l0_k"] == 4032


def test_an_arch_without_the_vector_cores_own_pipes_keeps_its_plain_and_split_kernels():
    table = load_arch("ascend-910b3").model_dump()
    table["pipes"] = {name: pipe for name, pipe in table["pipes"].items() if "aiv" not in name}
    chip = {"arch": Arch(**table)}
    assert not case_of(chip, 1024, 1536, 4096).values["stream_k"]
    assert simgemm.simulate(**chip, m=40, n=50, k=600, split_k=2, verify=True).verified
    with pytest.raises(simgemm.SimgemmError, match="has no pipe aiv_mte2"):
        case_of(chip, 64, 64, 64, activation="gelu")


def test_a_resident_operand_is_loaded_once_by_each_core():
    plain, full = (
        simgemm.estimate("catlass-full-load", full_load=name).bytes_moved["l1"] for name in ("none", "a")
    )
    panel, all_of_b = 128 * 1024 * 2, 1024 * 16384 * 2
    assert (plain, full) == (64 * panel + all_of_b, 24 * panel + all_of_b)


def test_weights_are_converted_again_for_every_row_of_tiles():
    moved = [simgemm.estimate("catlass-w8a16", m=m, scale_group_n=None).bytes_moved["ub"] for m in (128, 384)]
    assert moved[1] == 3 * moved[0] >= 3 * 4096 * 2048 // 2


def test_reading_past_l2_fetches_every_copy_from_memory():
    case = A5 | {"m": 1024, "n": 1024, "k": 512, "tile": "256x256x256"}
    usual, past = (
        simgemm.estimate(**case, l2CacheMode=mode) for mode in (0, "Blaze::Gemm::B_L2_CACHE_DISABLE")
    )
    assert past.bytes_moved["dram"] - usual.bytes_moved["dram"] == 3 * 512 * 1024 * 2
    assert "uncalibrated for l2_bypass" in past.trust.time


@pytest.mark.parametrize(
    ("key", "more", "cycles"),
    [
        ("vector_start_cycles", 1000, 1000),
        ("vector_start_cycles_per_core", 100, 100),
        ("cross_core_flag_cycles", 1000, 1000),
        # Each vector core has 16 x 256 elements: at a quarter of the rate of 64, and then at a half.
        ("vector.elements_per_cycle_of.exp", -16, 4096 * (1 / 16 - 1 / 32)),
    ],
)
def test_each_number_of_the_vector_cores_costs_what_it_says(key, more, cycles):
    case = A2 | {"m": 32, "n": 256, "k": 64, "activation": "silu"}
    before = simgemm.simulate(**case)
    (old,) = (value for name, value in before.resolved.arch.numbers().items() if name.endswith(key))
    assert simgemm.simulate(**case, set={key: old + more}).cycles - before.cycles == pytest.approx(
        cycles, abs=0.1
    )


def test_relu_stays_in_fixpipe_and_costs_nothing():
    plain, relu = (simgemm.estimate("catlass-basic", activation=name) for name in ("none", "relu"))
    assert relu.cycles == plain.cycles


def test_only_adds_from_several_cores_come_in_no_fixed_order():
    assert "not fixed" in simgemm.estimate("pto-steps").trust.bits
    assert "not fixed" not in simgemm.estimate("catlass-single-core-split-k").trust.bits


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_s_values_give_the_same_case_again(name):
    case = resolve(scenario_layer(name))
    assert resolve(Layer(case.values, "its values")).values == case.values


@pytest.mark.parametrize(
    ("values", "lines"),
    [
        (
            {"stream_k": True},
            ["StreamkMatmul ", "MmadAtlasA2Streamk<true, true>", "StreamkGemmIdentityBlockSwizzle<3, 0>"],
        ),
        (
            {"single_core_split_k": True},
            ["MmadAtlasA2SingleCoreSplitk<1, 2, 2, false>", "<256, 128, 512>", "<128, 128, 128>"],
        ),
        ({"full_load": "a"}, ["MmadAtlasA2FullLoadA<true>", "SwizzleL1FullLoad<1, 0>"]),
        (
            {"padding": "b"},
            ["MmadAtlasA2Preload<true, false>", "paddingTagB = Gemm::Kernel::PaddingTag::PADDING_NZ"],
        ),
        (W8A8, ["PreloadAsyncWithCallback<1, 2, 2, 2, 1, false, true>", "workspaceStages = 2"]),
    ],
)
def test_the_code_names_the_variant_that_was_timed(values, lines):
    kernel = case_of(A2, 1024, 1536, 1024, **values).kernel
    assert not list(kernel.objections())
    assert [line for line in lines if line not in kernel.source()] == []


@pytest.mark.parametrize(
    "values", [{"full_load": "b"}, {"stream_k": True, "activation": "gelu"}, {"l2_bypass": "a"}, {"alpha": 2}]
)
def test_a_mix_that_catlass_has_no_kernel_for_gets_no_code(values):
    assert "no kernel for this chip" in next(case_of(A2, 1024, 1536, 512, **values).kernel.objections())


@pytest.mark.parametrize(
    ("chip", "values", "message"),
    [
        (A2, {"full_load": "a", "k": 8192}, "full_load = a keeps 2,048 KiB of A in L1"),
        (A5, {"full_load": "b", "k": 8192}, "full_load = b keeps .* of B in L1"),
        (A2, {"stream_k": True, "split_k": 2}, "stream_k and split_k do not go together"),
        (A2, {"stream_k": True, "blocks": 21}, "at most the 20 cores"),
        (A2, {"output_route": "ub"}, "cannot write UB"),
        (A5, {"output_route": "fixpipe", "activation": "gelu"}, "only ReLU and the cast"),
        (A2, {"padding": "b", "layout_b": "NZ"}, "already lies in fractals"),
        (A2, W8A8 | {"scale_group_k": 128}, "per token and per channel"),
        (A2, {"stream_k": True, "m": 1 << 20, "n": (1 << 20) + 1}, "the limit is 1,048,576"),
    ],
)
def test_what_cannot_run_gets_one_clear_message(chip, values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        resolve(Layer(chip | {"m": 1024, "n": 1536, "k": 1024} | values, "a test"))


def test_repacking_is_a_cause_of_its_own():
    result = simgemm.estimate(**A2, m=16, n=8191, k=8191, padding="b")
    assert "repack phase" in result.bound
    assert sum(result.causes_us.values()) == pytest.approx(result.time_us)
