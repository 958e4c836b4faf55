"""The code that `tune` prints. The rules are those of each library's headers.

`benchmarks/cutlass_code.py` compiles and runs CUTLASS's.
"""

import json

import pytest

import simgemm
from simgemm.cases.case import Layer, resolve

HOPPER = {"arch": "h100-sxm", "dtype": "bf16", "layout_b": "column", "m": 2048, "n": 3072, "k": 1024}
CUTLASS = HOPPER | {"tile_order": "cutlass", "tile": "128x128x64", "stages": 4, "swap_ab": False}
CUTLASS |= {"schedule": "cooperative", "cluster_m": 1, "cluster_n": 1}
FP8 = {"dtype": "e4m3", "tile": "128x128x128"}
SCALED = FP8 | {"scale_group_m": 1, "scale_group_n": 128, "scale_group_k": 128}
THREADS = {"dtype": "f16", "k": 1002, "loads": "threads", "epilogue": "direct"}
CUBE = {"m": 1024, "n": 1024, "k": 1024}
CATLASS = CUBE | {"arch": "ascend-910b1"}
PTO = CATLASS | {"kernel": "pto-gemm"}
MP22, MP31 = CUBE | {"arch": "mtt-s4000"}, CUBE | {"arch": "mtt-s5000"}


def kernel_of(values):
    return resolve(Layer(values, "")).kernel


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (CUTLASS | {"tile": "192x224x64"}, "tile_m in multiples of 128"),
        (CUTLASS | {"tile": "224x192x64", "swap_ab": True}, "tile_n in multiples of 128"),
        (CUTLASS | {"tile_order": "bands", "m": 1280, "swizzle": 8}, "another order"),
        (CUTLASS | THREADS | {"k": 1001}, "multiples of 4 bytes"),
        (CUTLASS | THREADS | {"tile": "256x152x64"}, "spills"),
        (CUTLASS | FP8 | {"layout_b": "row"}, "layout_b = column"),
        (CUTLASS | {"dtype": "int8", "tile": "128x184x128"}, "184 wide"),
        (CUTLASS | {"tile": "128x184x64", "cluster_m": 2}, "groups of 8 rows"),
        # Four stages take 192 KiB, and four strips of 128 x 32 floats another 64.
        (CUTLASS | {"tile": "128x256x64", "out_dtype": "f32", "beta": 1}, "for 3 stages"),
        (CUTLASS | SCALED | {"tile": "128x128x64"}, "tile_k = scale_group_k"),
        (CUTLASS | SCALED | {"tile": "16x256x128", "swap_ab": True, "schedule": "ping-pong"}, "unswapped"),
        (CUTLASS | {"split_k": 3}, "multiples of 192"),
        (CATLASS | {"dtype": "int8", "unit_flag": True}, "unit flag"),
        (CATLASS | {"shuffle_k": True}, "preloading"),
        (CATLASS | {"arch": "ascend-950pr", "kernel": "catlass-pingpong", "preload": True}, "A2 and A3"),
        (PTO | {"m": 1000}, "no code for an edge"),
        (PTO | {"tile_k": 256, "tile_k_b": 128}, "stepKa = stepKb"),
        (MP22 | {"split_k": 2}, "splits k"),
        # 256 threads with 4 floats each are more than the 128 x 4 of the tile.
        (MP22 | {"dtype": "f32", "tile": "128x128x4"}, "256 threads"),
        (MP31 | {"loads": "threads"}, "loads = dma"),
        (HOPPER | {"kernel": "triton-tma", "warps": 4, "serial_mma": True}, "serial_mma = false"),
    ],
)
def test_what_a_library_would_not_build(values, reason):
    assert reason in next(kernel_of(values).objections())


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (CUTLASS | {"tile": "128x184x64"}, ["#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n#include"]),
        (CUTLASS | {"tile_order": "bands", "swizzle": 8}, ["max_swizzle_size = 8", "ElementC = void"]),
        (CUTLASS | FP8, ["CooperativeFP8FastAccum;"]),
        (CUTLASS | FP8 | {"promote_k": 256}, ["gemm::KernelTmaWarpSpecializedCooperative;", "interval = 8;"]),
        (CUTLASS | SCALED, ["CooperativeFP8Blockwise;", "ScaleConfig<1, 128, 128,", "ptr_SFA = scale_a"]),
        (CUTLASS | THREADS, ["KernelCpAsyncWarpSpecializedCooperative", "LayoutA, 2,"]),
        (CUTLASS | {"split_k": 4}, ["{2048, 3072, 256, 4}", "dA = {1024, _1{}, 256}", "add_parts<<<"]),
        (CUTLASS | {"cluster_m": 4}, ["make_kernel_hardware_info"]),
        (
            CUTLASS | {"swap_ab": True, "tile": "64x128x64", "cluster_m": 2, "raster_order": "along-m"},
            ["Int<128>, Int<64>, Int<64>", "<_1, _2, _1>", "::AlongN", "{3072, 2048, 1024, 1}", "ptr_A = b"],
        ),
        (CATLASS | {"dtype": "int8"}, ["MmadAtlasA2Pingpong<false>"]),
        (CATLASS | {"l0c_stages": 2}, ["MmadPingpong<ArchTag, false, false, 2, false, 2, 2, 2, 2>"]),
        (CATLASS | {"split_k": 2}, ["SplitkGemmIdentityBlockSwizzle", "splitkFactor = 2"]),
        (
            CATLASS | {"arch": "ascend-950pr", "kernel": "catlass-pingpong", "tile": "256x256x128"},
            ["Arch::Ascend950", "MmadPingpong<ArchTag, true,", "tla::Int<256>, tla::Int<256>, tla::Int<128>"],
        ),
        (MP22 | {"tile": "256x128x32"}, ["AtomLayout = Layout<Shape<_2, _1, _1>>"]),
    ],
)
def test_the_code_says_what_was_timed(values, texts):
    kernel = kernel_of(values)
    assert list(kernel.objections()) == []
    assert [text for text in texts if text not in kernel.source()] == []


def test_a_winner_that_cutlass_cannot_build_comes_with_the_best_that_it_can():
    values = HOPPER | {"m": 1920, "n": 1536, "k": 256, "tile": "192x128x64"}
    tuning = simgemm.tune(**values, top=1)
    built = tuning.buildable
    assert (built.objection, built.case["tile_order"]) == (None, "cutlass")
    assert simgemm.estimate(**built.case).time_us == built.time_us >= tuning[0].time_us
    assert str(tuning).endswith(built.source)
    assert json.loads(json.dumps(tuning.to_data()))[0]["buildable"]["source"] == built.source


def test_both_times_are_given():
    tuning = simgemm.tune(**PTO | {"m": 1680, "n": 512, "k": 512})
    best, built = tuning[0], tuning.buildable
    assert (best.source, 1680 % built.case["single_core_m"]) == ("", 0)
    assert f"takes {built.time_us:.4g} us, against {best.time_us:.4g} us" in str(tuning)


def test_no_code_is_printed_where_none_would_compile():
    tuning = simgemm.tune(**HOPPER | {"dtype": "f16", "m": 1024, "n": 1001, "k": 1001, "tile": "128x128x64"})
    assert tuning.buildable is None
    assert "multiples of 4 bytes" in str(tuning)
    assert "using" not in str(tuning)


def test_stream_k_gets_its_scheduler_and_a_workspace():
    case = {"arch": "h100-sxm", "m": 1280, "n": 3584, "k": 8192, "layout_b": "column", "tile": "128x256x64"}
    source = simgemm.tune(**case, stream_k=True, top=1, jobs=1).buildable.source
    assert "Mainloop, Epilogue, cutlass::gemm::StreamKScheduler>>" in source
    assert "DecompositionMode::StreamK" in source and "run(args, workspace, stream)" in source
