import csv

import pytest

import simgemm

KERNEL = """
from pathlib import Path
from simgemm.kernels.generic import simple
Path("ran").touch()
class Mine(simple.Simple):
    pass
"""


def predict(cli, folder, text, *flags):
    (folder / "cases.csv").write_text(text)
    outcome = cli("predict", "cases.csv", "-o", "out.csv", *flags)
    if outcome.status == 2:
        return outcome, None
    with open("out.csv", newline="") as file:
        return outcome, list(csv.DictReader(file))


def test_rows_come_back_in_order_with_a_time_or_a_problem(cli, folder):
    outcome, rows = predict(
        cli,
        folder,
        "Layer;Arch;M;N;K;Tile;SET.CORES;time_us\n=SUM(A1);toy;64,0;64;64;16x32x64;2;1,5\n"
        "b;toy;0;64;64;;;\nc;toy;64;64;64;4096x32x32;;\nd;;64;64;64;;;\ne;toy;64;64;64;;;;9\nf;chip.toml;1;2;3;;;\n",
    )
    assert outcome.status == 1 and "Layer, time_us" in outcome.out and "uncalibrated" in outcome.out
    assert list(rows[0]) == [
        "Layer",
        "Arch",
        "M",
        "N",
        "K",
        "Tile",
        "SET.CORES",
        "time_us",
        "predicted_us",
        "problem",
    ]
    assert [row["Layer"] for row in rows] == ["'=SUM(A1)", *"bcdef"]
    assert (rows[0]["M"], rows[0]["time_us"]) == ("64", "1.5")
    first = simgemm.estimate(arch="toy", m=64, n=64, k=64, tile_m=16, tile_n=32, tile_k=64, set={"cores": 2})
    assert float(rows[0]["predicted_us"]) == pytest.approx(first.time_us)
    for row, words in zip(rows, ["", "line 3", "sram", "arch is missing", "more cells", ""], strict=True):
        assert words in row["problem"] and bool(row["problem"]) == bool(words) != bool(row["predicted_us"])


def test_flags_replace_cells_and_the_output_shows_it(cli, folder):
    _, (row,) = predict(cli, folder, "m,n,k,num_stages\n64,64,64,4\n", "--arch", "toy", "--stages", "1")
    assert row["num_stages"] == "1"
    assert float(row["predicted_us"]) == pytest.approx(
        simgemm.estimate(arch="toy", m=64, n=64, k=64, stages=1).time_us
    )


def test_its_output_can_be_predicted_again_and_a_user_s_problem_column_is_kept(cli, folder):
    _, first = predict(cli, folder, "problem,arch,m,n,k\n-qkv,toy,64,64,64\n")
    assert (first[0]["input_problem"], first[0]["problem"]) == ("'-qkv", "")
    assert predict(cli, folder, (folder / "out.csv").read_text())[1] == first


def test_only_a_flag_runs_a_kernel_file(cli, folder):
    (folder / "mine.py").write_text(KERNEL)
    _, (row,) = predict(cli, folder, "arch,kernel,m,n,k\ntoy,mine.py,32,32,32\n")
    assert "would run code" in row["problem"] and not (folder / "ran").exists()
    _, (row,) = predict(cli, folder, "arch,m,n,k\ntoy,32,32,32\n", "--kernel", "mine.py")
    assert row["predicted_us"] and (folder / "ran").exists()


@pytest.mark.parametrize(
    ("column", "meant"),
    [
        ("stage", "stages"),
        ("dtpye", "dtype"),
        ("Tile_MM", "tile_m"),
        ("kernal", "kernel"),
        ("set_cores", "set.cores"),
    ],
)
def test_a_near_miss_of_a_name_is_refused(cli, folder, column, meant):
    outcome, _ = predict(cli, folder, f"arch,m,n,k,{column}\ntoy,8,8,8,1\n")
    assert outcome.status == 2 and f"Did you mean '{meant}'" in outcome.err


def test_ordinary_columns_are_not_near_misses(cli, folder):
    names = [
        "name",
        "id",
        "time",
        "title",
        "file",
        "status",
        "notes",
        "model",
        "label",
        "count",
        "tflops",
        "date",
    ]
    assert predict(cli, folder, f"arch,m,n,k,{','.join(names)}\ntoy,8,8,8\n")[0].status == 0


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("m,n,k\n8,8,8\n", [], "no column arch"),
        ("arch,m,n,k\n", [], "no rows"),
        ("m,n,k\n8,8,8\n", ["--arch", "toi"], "Did you mean 'toy'"),
        ("m,n,k\n8,8,8\n", ["--arch", "toy", "--dtype", "f17"], "f17"),
        ("m,n,k\n8,8,8\n", ["--arch", "toy", "--set", "corse=2"], "corse"),
        ("arch,m,n,k\ntoy,8,8,8\n", ["-o", "cases.csv"], "also an input"),
        ("arch,m,n,k\nchip.toml,8,8,8\n", ["-o", "chip.toml"], "also an input"),
        ("arch,m,n,k\ntoy,8,8,8\n", ["-o", "absent/out.csv"], "does not exist"),
    ],
)
def test_mistakes_of_the_whole_file_are_refused(cli, folder, text, flags, message):
    outcome, _ = predict(cli, folder, text, *flags)
    assert outcome.status == 2 and message in outcome.err and not (folder / "out.csv").exists()
