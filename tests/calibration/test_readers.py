"""The small files here are made up, in the vendors' formats. The real samples are read where they lie."""

import shlex
import sys

import pytest

from simgemm import SimgemmError, calibrate, validate
from simgemm.calibration.measurements import read_measurements
from simgemm.cases.case import Layer
from simgemm.support.tables import read_table

TUNER_HEADER = "case_id,task_duration(us),device_id,operation,description,m,n,k,A,B,C\n"
TUNER_ROW = (
    "1,{time},0,Gemm,catlass_gemm_{example}_fp16xRowMajor_fp16xnZ_fp16xRowMajor_{tiling},"
    "256,512,128,fp16:row,fp16:nZ,fp16:row\n"
)
TILING = "64x128x128_64x128x32_swizzle3x1"
TASKS = """Op Name,OP Type,Task Duration(us),HF32 Eligible,Input Shapes,Input Data Types,Input Formats,\
Output Shapes,Output Data Types,Output Formats,aic_mac_ratio,aic_mte2_ratio
a,MatMulV2,10,NO,\"\"\"64,32;48,64\"\"\",DT_BF16;DT_BF16,ND;ND,\"\"\"32,48\"\"\",DT_BF16,ND,0.5,N/A
b,BatchMatMulV2,11,YES,\"\"\"2,3,32,64;2,3,64,48\"\"\",FLOAT;FLOAT,ND;ND,\"\"\"2,3,32,48\"\"\",FLOAT,ND,,
c,BatchMatMul,12,NO,\"\"\"5,32,64;64,48\"\"\",FLOAT16;FLOAT16,ND;ND,\"\"\"5,32,48\"\"\",FLOAT16,ND,,
d,MatMul,13,NO,\"\"\"32,100;3,7,16,16\"\"\",FLOAT16;FLOAT16,ND;FRACTAL_NZ,\"\"\"32,40\"\"\",FLOAT16,ND,,
e,Add,1,NO,\"\"\"8;8\"\"\",FLOAT;FLOAT,ND;ND,\"\"\"8\"\"\",FLOAT,ND,,
f,MatMul,14,NO,\"\"\"32,64;65,48\"\"\",FLOAT16;FLOAT16,ND;ND,\"\"\"32,48\"\"\",FLOAT16,ND,,
"""
PIPES = """block_id,sub_block_id,aic_time(us),aic_cube_time(us),aic_cube_ratio,aic_mte2_time(us),aiv_time(us),
0,cube0,10,5,0.1,8,NA,
0,vector0,NA,NA,NA,NA,3,
1,cube0,20,15,0.1,20,NA,
"""
PROFILER_HEADER = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,"
    "batch_count,op_class,accum,cta_m,cta_n,cta_k,cluster_m,cluster_n,cluster_k,stages,Runtime,GB/s,GFLOPs\n"
)
PROFILER_ROW = (
    "1,MUTLASS,gemm,mutlass_mp22_simt_sgemm_f32_f32_f32_f32_f32_128x128x4_tnn_align2,{},success,universal,"
    "256,128,16,f32:row,f32:column,f32:column,f32:column,1,0,1,simt,f32,128,128,4,1,1,1,2,0.0125,,\n"
)
STAND_IN = """
import sys
from pathlib import Path
Path("arguments").write_text(" ".join(sys.argv[1:]))
output = next(word[9:] for word in sys.argv if word.startswith("--output="))
Path(output.replace(".csv", {suffix!r})).write_text({report!r})
"""


def read(path, **flags):
    return read_measurements([path], Layer(flags, "a flag"))


def written(folder, text, name="a.csv"):
    (folder / name).write_text(text)
    return folder / name


def picked(row, names):
    return " ".join(str(row.values.get(name)) for name in names.split())


def tuner_row(time=12.5, example="00_basic_matmul", tiling=TILING):
    return TUNER_ROW.format(time=time, example=example, tiling=tiling)


def test_the_tuner_s_tiling_is_read_from_its_description(folder):
    rows = [tuner_row(), tuner_row(0), tuner_row(example="08_grouped_matmul"), tuner_row(tiling="64x128")]
    path = written(folder, TUNER_HEADER + "".join(rows))
    validation = validate(path, arch="ascend-910b3")
    (row,) = validation.rows
    names = ("m", "n", "k", "tile_m", "tile_n", "tile_k", "l0_k", "swizzle", "swizzle_direction", "time_us")
    assert [row[name] for name in names] == [256, 512, 128, 64, 128, 128, 32, 3, 1, 12.5]
    assert (row["layout_b"], row["tiling_known"]) == ("fractal-zn", True)
    assert len(validation.notes) == 2 and "line 5" in validation.problems[0]
    fitted = calibrate(path, arch="ascend-910b3", free="launch_us=0:20")
    assert fitted.after.rows[0]["predicted_us"] == pytest.approx(12.5, rel=0.01)
    with pytest.raises(SimgemmError, match="Give --arch"):
        validate(path)


def test_a_task_s_transposes_batch_and_types_follow_from_its_shapes(folder):
    readings = read(written(folder, TASKS), arch="ascend-910b1")
    assert [picked(row, "batch m n k dtype layout_a layout_b") for row in readings.rows] == [
        "1 32 48 64 bf16 column column",
        "6 32 48 64 hf32 row row",
        "1 160 48 64 f16 row row",
        "1 32 40 100 f16 row fractal-nz",
    ]
    assert readings.rows[0].busy == {"cube": 0.5} and not readings.rows[0].tiling_known
    assert "line 7" in readings.problems[0] and "1 row of other ops" in readings.notes[0]


def test_pipe_utilization_is_one_launch_averaged_over_its_cube_blocks(folder):
    path, case = (
        written(folder, PIPES, "PipeUtilization.csv"),
        {"arch": "ascend-910b1", "m": 8, "n": 8, "k": 8},
    )
    (row,) = read(path, **case).rows
    assert row.busy == pytest.approx({"cube": 0.625, "mte2": 0.9})
    assert (row.time_us, row.time_kind, row.tiling_known) == (20, "max_core", False)
    written(folder, "Op Name,Op Type,Task Duration(us),Block Dim,\nmine,cube,23.5,2,\n", "OpBasicInfo.csv")
    (row,) = read(path, **case, tile="128x256x256").rows
    assert (row.time_us, row.time_kind, row.tiling_known) == (23.5, "task", True)
    with pytest.raises(SimgemmError, match="Give --m, --n, --k"):
        read(path, arch="ascend-910b1")


@pytest.mark.parametrize(("dtype", "count"), [("bf16", 336), ("fp16", 13), ("fp32", 9)])
def test_real_task_tables_agree_with_their_own_counters(shared, dtype, count):
    path = shared / "ascend" / "samples" / f"kernel_details_matmul_{dtype}.csv"
    readings = read(path, arch="ascend-910b2")
    assert len(readings.rows) == count and not readings.problems
    assert any("MHz" in note for note in readings.notes) == (dtype != "fp32")
    if dtype == "fp16":
        for row, raw in zip(readings.rows, read_table(path, ["Name", "Type"]).rows, strict=True):
            batch, m, n, k = map(int, picked(row, "batch m n k").split())
            assert 2 * batch * m * n * k == pytest.approx(raw.number("aic_cube_fops"), rel=0.1)


def test_a_real_op_summary_without_a_gemm_says_so(shared):
    with pytest.raises(SimgemmError, match="no GEMM to use"):
        read(shared / "ascend" / "samples" / "op_summary_memory_l0_metrics.csv", arch="ascend-910b1")


@pytest.mark.parametrize(("name", "count"), [("a100_f32_8192", 9), ("superbench_16384", 8)])
def test_real_cutlass_reports_agree_with_their_own_rates(shared, name, count):
    path = shared / "musa_sme" / "samples" / f"cutlass_{name}.csv"
    rows = read(path, arch="h100-sxm").rows
    rates = {raw.line: raw.number("GFLOPs") for raw in read_table(path, ["m", "n"]).rows}
    assert len(rows) == count and {row.values["dtype"] for row in rows} == {"f32", "tf32"}
    for row in rows:
        m, n, k = map(int, picked(row, "m n k").split())
        assert 2 * m * n * k / row.time_us / 1e3 == pytest.approx(rates[row.line], rel=1e-3)
        assert not row.tiling_known


def measure(cli, folder, runner, cases, report, suffix=".csv"):
    written(folder, STAND_IN.format(report=report, suffix=suffix), "stand_in.py")
    written(folder, cases, "cases.csv")
    command = f"{shlex.quote(sys.executable)} -S stand_in.py"
    cli("measure", "cases.csv", "-o", "out.csv", "--runner", runner, "--command", command, "--repeats", 1)
    return read_table(folder / "out.csv", ["m", "n"]).rows, set((folder / "arguments").read_text().split())


def test_the_tuner_runner_takes_only_the_kernel_that_was_asked_for(cli, folder):
    case = "ascend-910b3,256,512,128,nZ,64x128x128,32,3,1"
    cases = f"arch,m,n,k,layout_b,tile,l0_k,swizzle,swizzle_direction,unit_flag\n{case},false\n{case},\n"
    report = TUNER_HEADER + tuner_row(9, "06_optimized_matmul") + tuner_row()
    rows, arguments = measure(cli, folder, "mstuner_catlass", cases, report)
    assert [row.text("time_us") for row in rows] == ["", "12.5"]
    assert "unit_flag = True, not False" in rows[0].text("problem")
    assert {"--m=256", "--B=fp16:nZ", f"--kernels=_{TILING}"} <= arguments


@pytest.mark.parametrize("runner", ["mstuner_catlass", "mutlass_profiler"])
def test_a_missing_profiler_gets_one_message(cli, folder, monkeypatch, runner):
    monkeypatch.setenv("PATH", str(folder))
    outcome = cli("measure", written(folder, "m,n,k\n8,8,8\n"), "--arch", "toy", "--runner", runner)
    assert outcome.status == 2 and f"Cannot run {runner}" in outcome.err


def test_a_mutlass_report_gives_sound_rows_in_microseconds(folder):
    path = written(folder, PROFILER_HEADER + PROFILER_ROW.format("passed") + PROFILER_ROW.format("incorrect"))
    (row,) = validate(path, arch="mtt-s4000").rows
    names = ("kernel", "dtype", "layout_b", "tile_k", "time_us", "tiling_known")
    assert [row[name] for name in names] == ["mutlass-two-stage", "f32", "column", 4, 12.5, True]


def test_simgemm_s_own_profile_is_not_taken_for_a_measurement(cli, folder):
    sizes = ["--m=128", "--n=128", "--k=16", "--kernels=simt_sgemm*128x128x4_tnn"]
    assert cli("profile", "--arch", "mtt-s4000", *sizes, "--output=x").status == 0
    outcome = cli("calibrate", "x.gemm.csv", "--arch", "mtt-s4000", "-o", "mine.toml")
    assert outcome.status == 2 and "marked as simulated" in outcome.err


def test_the_mutlass_runner_takes_only_the_kernel_that_was_asked_for(cli, folder):
    case = "mtt-s4000,256,128,16,f32,column,column"
    cases = f"arch,m,n,k,dtype,layout_b,layout_c,tile\n{case},128x64x4\n{case},128x128x4\n"
    report = PROFILER_HEADER + PROFILER_ROW.format("passed")
    rows, arguments = measure(cli, folder, "mutlass_profiler", cases, report, ".gemm.csv")
    assert [row.text("time_us") for row in rows] == ["", "12.5"]
    assert {"--operation=Gemm", "--B=f32:column", "--cta_k=4"} <= arguments


TASK_HEADER = (
    "Name,Type,Duration(us),Block Dim,Input Shapes,Input Data Types,Output Shapes,Output Data Types,"
    "aicore_time(us),aic_total_cycles,aic_mac_ratio\n"
)


def task(
    folder, op="MatMulV2", inputs="32,64;64,48", output="32,48", blocks=2, core_us=9, cycles="", **flags
):
    line = f'a,{op},10,{blocks},"{inputs}",FLOAT16;FLOAT16,"{output}",FLOAT16,{core_us},{cycles},0.5\n'
    return read(written(folder, TASK_HEADER + line), arch="ascend-910b1", **flags)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "expected"),
    [
        ("MatMulCommon", "32,64;48,64", "32,48", "1 32 48 64 column"),
        ("TransposeBatchMatMul", "8,32,64;8,64,48", "32,8,48", "8 32 48 64 row"),
        ("TransposeBatchMatMul", "32,8,64;8,48,64", "32,8,48", "8 32 48 64 column"),
        ("TransposeBatchMatMul", "32,8,64;8,64,48", "2,32,192", "8 32 48 64 row"),
    ],
)
def test_the_other_matmuls_of_msprof_are_read(folder, op, inputs, output, expected):
    (row,) = task(folder, op, inputs, output).rows
    assert picked(row, "batch m n k layout_b") == expected


@pytest.mark.parametrize(
    ("blocks", "core_us", "is_kept"),
    [(2, 9, True), (2, 3000, False), (2, 0, False), (25, 18, True), (48, 18, False)],
)
def test_counters_count_only_if_they_fit_the_task(folder, blocks, core_us, is_kept):
    (row,) = task(folder, blocks=blocks, core_us=core_us).rows
    assert (row.time_us, row.busy) == (10, {"cube": 0.5} if is_kept else {})


def test_blocks_that_outlast_their_launch_give_no_shares(folder):
    written(folder, "Op Name,Task Duration(us)\nmine,2\n", "OpBasicInfo.csv")
    (row,) = read(written(folder, PIPES, "PipeUtilization.csv"), arch="ascend-910b1", m=8, n=8, k=8).rows
    assert (row.time_us, row.busy) == (2, {})


def test_a_task_is_modelled_at_the_clock_that_it_ran_at(folder):
    cycles = 2 * 9 * 1200
    assert float(task(folder, cycles=cycles).rows[0].values["set.clock_mhz"]) == 1200
    assert task(folder, cycles=cycles, set={"clock_mhz": 900}).rows[0].values["set.clock_mhz"] == 900


def test_the_tuner_s_kernel_for_the_950_is_read(folder):
    path = written(folder, TUNER_HEADER + tuner_row(example="43_ascend950_basic_matmul"))
    (row,) = validate(path, arch="ascend-950pr").rows
    assert (row["kernel"], row["tile_m"], row["l0_k"], row["time_us"]) == ("catlass-pingpong", 64, 32, 12.5)


@pytest.mark.parametrize(
    ("op", "inputs", "types", "output", "expected"),
    [
        ("MatMulV2", "32,64;64,48;48", "FLOAT16;FLOAT16;FLOAT", "32,48", {"has_bias": True}),
        (
            "QuantBatchMatmulV3",
            "42,128;2,8,16,32;64;;64;42",
            "INT8;INT8;DT_BF16;DT_UNDEFINED;INT32;FLOAT",
            "42,64",
            {"k": 128, "layout_b": "fractal-nz", "scale_group_m": 1, "scale_group_n": 1, "has_bias": True},
        ),
        (
            "QuantBatchMatmulV3",
            "42,128;128,64;1",
            "INT8;INT8;UINT64",
            "42,64",
            {"scale_group_m": 42, "scale_group_n": 64},
        ),
        (
            "GroupedMatmul",
            "18,512;4,512,256;;4,256;;;;4;18",
            "INT8;INT8;INT32;DT_BF16;FLOAT;FLOAT16;FLOAT16;INT64;FLOAT",
            "18,256",
            {"group_rows": [5, 5, 4, 4], "n": 256, "scale_group_m": 1, "has_bias": False},
        ),
        (
            "GroupedMatmul",
            "8,256;2,256,64;;;;2,2,64;;2",
            "DT_BF16;INT4",
            "8,64",
            {"dtype_b": "int4", "scale_group_k": 128},
        ),
        (
            "GroupedMatmul",
            "100,32;100,48;;;;;;3",
            "DT_BF16;DT_BF16",
            "3,32,48",
            {"group_depths": [34, 33, 33], "m": 32},
        ),
    ],
)
def test_biases_scales_and_groups_of_msprof_are_read(folder, op, inputs, types, output, expected):
    formats = "ND;FRACTAL_NZ" if "2,8,16,32" in inputs else "ND;ND"
    header = (
        "Name,Type,Duration(us),Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types\n"
    )
    path = written(folder, f'{header}a,{op},10,"{inputs}",{types},{formats},"{output}",DT_BF16\n')
    (row,) = validate(path, arch="ascend-910b1").rows
    assert {name: row[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("example", "padding"), [("padding_ab", "a"), ("padding_b_only", "none"), ("without_padding", "none")]
)
def test_the_tuner_pads_only_what_is_not_in_fractals(folder, example, padding):
    path = written(folder, TUNER_HEADER + tuner_row(example=f"06_optimized_matmul_{example}"))
    (row,) = validate(path, arch="ascend-910b3").rows
    assert (row["padding"], row["preload"]) == (padding, True)
