"""`profile` with command lines of CUTLASS's profiler. The names are those of CUTLASS 4.7's generator."""

import csv

import pytest

import simgemm

NAME = (
    "cutlass3x_sm90_tensorop_gemm_bf16_bf16_f32_void_bf16_128x256x64_2x1x1_0_tnn_align8_"
    "warpspecialized_cooperative_epi_tma"
)
SIZES = ("--m=1024", "--n=2048", "--k=512")


def rows_of(cli, tmp_path, *flags):
    outcome = cli("profile", *flags, *SIZES, f"--output={tmp_path / 'out'}", "--verbose=false")
    assert outcome.status == 0, outcome.err
    return list(csv.DictReader((tmp_path / "out.gemm.csv").read_text().splitlines()))


def test_a_line_as_it_is_typed_on_an_h100(cli, tmp_path):
    flags = "--operation=Gemm --raster_order=M --swizzle_size=2 --profiling-iterations=100 --use_pdl=false"
    (row,) = rows_of(cli, tmp_path, "./tools/profiler/cutlass_profiler", f"--kernels={NAME}", *flags.split())
    case = {"dtype": "bf16", "layout_b": "column", "layout_c": "column", "tile": "128x256x64", "stages": 4}
    case |= {
        "cluster_m": 2,
        "swap_ab": False,
        "tile_order": "cutlass",
        "raster_order": "along-m",
        "swizzle": 2,
    }
    expected = simgemm.estimate(arch="h100-sxm", m=1024, n=2048, k=512, **case)
    assert float(row["Runtime"]) * 1000 == pytest.approx(expected.time_us, rel=1e-5)
    assert (row["Provider"], row["Operation"], row["raster_order"]) == (
        "CUTLASS (simulated)",
        NAME,
        "along_m",
    )
    assert "simulated" in cli("validate", tmp_path / "out.gemm.csv", "--arch", "h100-sxm").err


def test_names_of_cutlass_3_and_of_other_tiles_select_their_kernels(cli, tmp_path):
    other = NAME.replace("128x256x64_2x1x1", "128x192x64_1x1x1")
    (tmp_path / "list.txt").write_text(f"{NAME.replace('gemm', 's64x256x16gemm')}\r\n{other}\r\n")
    out = cli("profile", f"--kernels-file={tmp_path / 'list.txt'}", "--mode=enumerate").out
    assert set(out.split()) == {NAME, other}
    (tmp_path / "list.txt").write_text("\n")
    assert "names no kernel" in cli("profile", f"--kernels-file={tmp_path / 'list.txt'}").err


def test_the_best_order_is_the_fastest_of_the_eight(cli, tmp_path):
    every = rows_of(cli, tmp_path, f"--kernels={NAME}", "--raster_order=M,N", "--swizzle_size=1,2,4,8")
    (best,) = rows_of(cli, tmp_path, f"--kernels={NAME}", "--enable-best-kernel-for-fixed-shape")
    assert float(best["Runtime"]) == min(float(row["Runtime"]) for row in every)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((f"--kernels={NAME}", "--k=1004"), "multiples of 8"),
        ((f"--kernels={NAME}", "--split_k_slices=2"), "stream-K"),
        (("--kernels=cutlass_simt_sgemm_128x128_nn",), "Only the persistent"),
        (("--arch=mtt-s5000", "--swizzle_size=2"), "runs MUTLASS"),
    ],
)
def test_what_is_not_modelled_is_named(cli, flags, message):
    status, out, err = cli("profile", *flags)
    assert status != 0
    assert message in out + err
