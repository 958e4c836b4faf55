import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import simgemm
from simgemm.explore import dask_pool as cluster
from simgemm.explore import grid
from simgemm.explore.axes import values_of

FOUR_STEPS = {"arch": "toy", "m": 32, "n": 32, "k": 128, "tile": "32x32x32"}
FLAGS = [f"--{name}={value}" for name, value in FOUR_STEPS.items()]
VERSION_1 = Path(__file__).parent / "data" / "sweep-version-1.csv"


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def points_run(monkeypatch):
    seen, run = [], grid.Grid.run
    monkeypatch.setattr(grid.Grid, "run", lambda self, index: seen.append(index) or run(self, index))
    return seen


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1:4", [1, 2, 3, 4]),
        ("16:30:4", [16, 20, 24, 28]),
        ("3:1:-1", [3, 2, 1]),
        ("0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("10:1000:x10", [10, 100, 1000]),
        ("1, 2,2:6:2", [1, 2, 4, 6]),
        ("row,column", ["row", "column"]),
        ("true,false", [True, False]),
    ],
)
def test_lists_and_ranges(text, values):
    assert values_of("name", text) == values


def test_each_point_is_its_own_estimate_and_illegal_ones_stay():
    points = list(simgemm.sweep(**FOUR_STEPS, stages=[0, 1, 4], set={"launch_us": "0:1"}))
    assert [tuple(point["point"].values()) for point in points] == [(s, u) for s in (0, 1, 4) for u in (0, 1)]
    assert [point["time_us"] for point in points] == pytest.approx([None, None, 1.3, 2.3, 0.808, 1.808])
    assert "stages = 0" in points[0]["problem"]
    assert simgemm.estimate(**points[-1]["case"]).time_us == points[-1]["time_us"]


def test_values_may_follow_another_and_chips_may_differ():
    points = list(simgemm.sweep(arch=["toy", "ascend-910b1"], m=range(32, 65, 32), n="m", k="m"))
    assert [(point["case"]["kernel"], point["case"]["k"]) for point in points] == [
        (kernel, k) for kernel in ("simple", "catlass-pingpong") for k in (32, 64)
    ]
    tiles = simgemm.sweep(**FOUR_STEPS | {"tile": [(16, 32, 32), "32x16x32"]})
    assert [point["case"]["tile_n"] for point in tiles] == [32, 16]


def test_the_command_gives_a_table_json_and_a_plot(cli, tmp_path):
    status, out, _ = cli("sweep", *FLAGS, "--num-stages", "1,4,64", "--set", "sram.capacity_bytes=65536")
    assert (status, "does not fit sram" in out, "3 points; 1 cannot run" in out) == (1, True, True)
    status, out, _ = cli("sweep", *FLAGS, "--stages", "1,4", "--json", "--plot", tmp_path / "out.svg")
    assert (status, [point["time_us"] for point in json.loads(out)]) == (0, pytest.approx([1.3, 0.808]))
    assert "<svg" in (tmp_path / "out.svg").read_text()


def test_plots_show_the_points():
    results = simgemm.sweep(**FOUR_STEPS, stages=[1, 4, 0], set={"launch_us": [0, 1]}, group_m=[1, 2])
    lines = results.plot().axes[0].lines
    assert [list(line.get_ydata()[1:]) for line in lines] == [
        pytest.approx([1.3, 0.808]),
        pytest.approx([2.3, 1.808]),
    ]
    assert results.plot(kind="heatmap").axes[0].images[0].get_array()[1, 1] == pytest.approx(1.808)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to sweep"),
        (["--stagse", "1:4"], "Did you mean 'stages'"),
        (["--stages", "4:1"], "never gets from 4 to 1"),
        (["--stages", "1:4:0"], "never gets"),
        (["--stages", "1:b"], "not a range"),
        (["--stages", "1,,2"], "empty value"),
        (["--stages", "1:1e30"], "the limit is 1,000,000"),
        (["--stages", "1:2000", "--batch", "1:2000"], "2,000 of stages x over 500 of batch"),
        (["--set", "coers=1:4"], "Did you mean 'cores'"),
        (["--kernel", "simple,simpel"], "Unknown kernel"),
        (["--stages", "1:2", "--metric", "speed"], "Unknown metric"),
        (["--stages", "1:2", "-o", "no/such/out.csv"], "does not exist"),
    ],
)
def test_mistakes_stop_it_before_any_point(cli, points_run, arguments, message):
    status, out, err = cli("sweep", *FLAGS, *arguments)
    assert (status, out, points_run) == (2, "", [])
    assert message in err


def test_it_goes_on_from_a_row_that_was_cut_short(tmp_path, points_run):
    path = tmp_path / "out.csv"
    simgemm.sweep(**FOUR_STEPS, stages="1:5", output=path)
    whole = path.read_bytes()
    path.write_bytes(b"".join(whole.splitlines(keepends=True)[:4])[:-7])
    points_run.clear()
    simgemm.sweep(**FOUR_STEPS, stages="1:5", output=path)
    assert (points_run, path.read_bytes()) == ([2, 3, 4], whole)
    simgemm.sweep(**FOUR_STEPS, stages="1:5", output=path, fresh=True)
    assert (len(points_run), path.read_bytes()) == (8, whole)


def test_an_edited_chip_is_not_served_old_rows(tmp_path):
    chip, path = tmp_path / "chip.toml", tmp_path / "out.csv"
    for launch_us in (1, 2):
        chip.write_text(f'extends = "toy"\nlaunch_us = {launch_us}\n')
        points = simgemm.sweep(**FOUR_STEPS | {"arch": chip}, stages=[1, 4], output=path)
        assert [point["time_us"] - launch_us for point in points] == pytest.approx([1.3, 0.808])


def test_a_kernel_file_is_run_once(tmp_path, capsys):
    path = tmp_path / "mine.py"
    path.write_text(
        "from simgemm.kernels.generic import simple\nprint('run')\nclass Mine(simple.Simple): pass\n"
    )
    points = list(simgemm.sweep(**FOUR_STEPS, kernel=path, stages=[1, 4]))
    assert [point["time_us"] for point in points] == pytest.approx([1.3, 0.808])
    assert (capsys.readouterr().out, points[0]["case"]["kernel"]) == ("run\n", str(path))


def test_an_interrupted_sweep_leaves_another_s_results_whole(tmp_path, monkeypatch):
    path = Path(shutil.copy(VERSION_1, tmp_path / "out.csv"))
    run = grid.Grid.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            grid.Grid, "run", lambda self, at: run(self, at) if at < 2 else signal.raise_signal(signal.SIGINT)
        )
        simgemm.sweep(**FOUR_STEPS, stages="1:3", output=path)
    assert path.read_bytes() == VERSION_1.read_bytes()
    assert len(rows_of(tmp_path / "out.csv.partial")) == 2
    simgemm.sweep(**FOUR_STEPS, stages="1:3", output=path)
    assert ([row["stages"] for row in rows_of(path)], os.listdir(tmp_path)) == (["1", "2", "3"], ["out.csv"])


def test_a_killed_process_loses_and_repeats_nothing(cli, tmp_path, points_run):
    path = tmp_path / "out.csv"
    arguments = ["sweep", *FLAGS, "--batch", "1:150", "--jobs", "1", "-o", str(path)]
    with subprocess.Popen([sys.executable, "-m", "simgemm", *arguments]) as process:
        while process.poll() is None and not (path.exists() and len(rows_of(path)) > 3):
            time.sleep(0.01)
        process.kill()
    kept = path.read_text().count("\n") - 1
    assert cli(*arguments).status == 0
    assert points_run == list(range(kept, 150))
    assert [int(row["batch"]) for row in rows_of(path)] == list(range(1, 151))


def test_version_1_results_still_open(cli, tmp_path):
    points = list(simgemm.sweep(read=VERSION_1))
    assert [point["time_us"] for point in points] == pytest.approx([None, None, 1.3, 2.3, 0.808, 1.808])
    assert points[-1]["point"] == {"stages": 4, "set.launch_us": 1}
    assert points[-1]["case"]["set"] == {"launch_us": 1}
    later = tmp_path / "later.csv"
    later.write_text(VERSION_1.read_text().replace(",1\n", ",2\n"))
    assert "this simgemm reads 1" in cli("sweep", "--read", later).err


@pytest.mark.full
def test_dask_gives_the_same_rows_although_a_worker_dies(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    values = {**FOUR_STEPS, "batch": "1:40", "stages": "1:4"}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as workers:
        victim, killed = workers.workers[0], []
        mapping = cluster.cluster_map

        def killing_one(*arguments):
            for at, row in enumerate(mapping(*arguments)):
                if at == 0:
                    killed.append(victim.pid)
                    os.kill(victim.pid, signal.SIGKILL)
                yield row

        monkeypatch.setattr("simgemm.explore.sweeping.cluster_map", killing_one)
        simgemm.sweep(**values, scheduler=workers.scheduler_address, output=tmp_path / "dask.csv")
    simgemm.sweep(**values, jobs=1, output=tmp_path / "here.csv")
    assert killed
    assert (tmp_path / "dask.csv").read_text() == (tmp_path / "here.csv").read_text()


def test_a_scheduler_that_is_not_there(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        status, _, err = cli("sweep", *FLAGS, "--stages", "1:2", "--scheduler", address)
    assert (status, "Cannot reach a Dask scheduler" in err) == (2, True)


def test_rows_outlive_the_name_of_their_sweep():
    rows = simgemm.sweep(**FOUR_STEPS | {"k": [64, 128]}, jobs=1).rows()
    assert [row["k"] for row in rows] == [64, 128]
