"""Does the manual state the code's limits, and do the extremes below them get a time?"""

import importlib
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import simgemm

LIMITS = {
    "A case": [
        "operators.values.MAX_DIMENSION",
        "operators.values.MAX_BATCH",
        "operators.values.MAX_LIST",
        "operators.gemm.MAX_SPLITS",
        "operators.values.MAX_BATCH",
        "operators.attention.MAX_SPLITS",
        "kernels.shared.attention.dealing.MAX_DEALT_TILES",
        "program.program.MAX_WORK_ITEMS",
        "kernels.user.watcher.MAX_WRITTEN_OPS",
        "program.phase.MAX_RING_SLOTS",
    ],
    "A trace": [
        "engine.limits.MAX_TRACE_OPS",
        "engine.limits.MAX_TRACE_TILES",
    ],
    "Values": [
        "values.executor.MAX_VALUE_BYTES",
        "values.executor.MAX_VALUE_OPS",
    ],
    "A chip": [
        "arch.schema.MAX_CORES",
        "arch.loading.MAX_BUFFER_BYTES",
        "arch.loading.MAX_NUMBER",
        "arch.loading.MIN_RATE",
        "arch.loading.MAX_EXTENDS",
    ],
    "Many cases": [
        "explore.comparing.MAX_CASES",
        "explore.axes.MAX_POINTS",
        "explore.search.MAX_CANDIDATES",
        "workloads.topologies.MAX_GEMMS",
        "workloads.plans.MAX_STEPS",
        "workloads.profiler_trace.MAX_TRACE_BYTES",
        "vendors.profiler.flags.MAX_RUNS",
        "vendors.profiler.runs.MAX_SELECTIONS",
        "support.workers.MAX_JOBS_FOR_EACH_CORE",
    ],
    "Files that are read": [
        "support.files.MAX_TOML_BYTES",
        "kernels.MAX_KERNEL_BYTES",
        "workloads.models.config.MAX_CONFIG_BYTES",
        "workloads.models.config.MAX_LAYERS",
        "explore.sweep_file.MAX_RESAVED_BYTES",
        "support.tables.MAX_TABLE_BYTES",
        "support.tables.MAX_TABLE_ROWS",
        "support.tables.MAX_TABLE_COLUMNS",
        "support.tables.MAX_TITLE_LINES",
        "support.tables.MAX_LINE_CHARACTERS",
        "numerics.matrix_files.MAX_MATRIX_FILE_BYTES",
    ],
    "Views": [
        "views.page.MAX_OPS",
        "views.page.MAX_BYTES",
        "views.perfetto.MAX_OPS",
        "views.plots.MAX_RESULTS",
        "views.plots.timeline.MAX_CORES",
        "views.plots.buffers.MAX_CORES",
        "views.plots.buffers.MAX_SLOTS",
        "views.plots.tiles.MAX_TILES_ACROSS",
        "views.text_timeline.MAX_CORES",
        "views.text_timeline.MAX_WIDTH",
        "serve.figures.MAX_OPS_SHOWN",
        "serve.server.MAX_RUN_SECONDS",
        "serve.server.MAX_TUNE_SECONDS",
        "serve.workers.MAX_WAITING",
        "serve.server.MAX_REQUEST_BYTES",
    ],
}
UNITS = {"": 1, "MiB": 1 << 20, "GiB": 1 << 30}
ARCHS = [
    "toy",
    "ascend-910b1",
    "ascend-950pr",
    "mtt-s4000",
    "mtt-s5000",
    "kunpeng-920f",
    "apple-m4",
    "h100-sxm",
]


@pytest.mark.parametrize("heading", LIMITS)
def test_the_manual_has_the_codes_limits(heading):
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"\| ([\d,.]+) ?(\w*) \|$", section, re.MULTILINE)
    names = (name.rpartition(".") for name in LIMITS[heading])
    assert [float(number.replace(",", "")) * UNITS[unit] for number, unit in cells] == [
        getattr(importlib.import_module(f"simgemm.{module}"), name) for module, _, name in names
    ]


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("sizes", [(1, 1, 1), (4186116, 64, 9), (65536, 65536, 65536)])
def test_extreme_shapes_get_a_time_below_the_peak(arch, sizes):
    assert 0 < simgemm.estimate(arch=arch, **dict(zip("mnk", sizes, strict=True))).peak_share < 1


def test_an_odd_pitch_on_the_s5000_runs_unless_a_configuration_is_named():
    case = {"arch": "mtt-s5000", "m": 256, "n": 64, "k": 9}
    assert "not measured with loads = threads" in simgemm.estimate(**case).trust.time
    assert simgemm.tune(**case).legal > 1
    with pytest.raises(simgemm.SimgemmError, match="k = 9 must be a multiple of 2"):
        simgemm.estimate(**case, tile="128x64x64")


def test_a_huge_register_file_does_not_make_an_endless_ring():
    with pytest.raises(simgemm.SimgemmError, match="the limit is 4,096"):
        simgemm.estimate(arch="apple-m4", m=64, n=64, k=64, set={"z.capacity_bytes": 1 << 30})


def test_a_run_of_few_ops_but_many_tiles_is_folded_and_says_why():
    result = simgemm.simulate(arch="toy", m=4186116, n=512, k=9)
    assert result.folded and "past the limit of 2,000,000 tiles" in " ".join(str(result).split())


def test_too_many_timelines_are_refused_before_any_case_runs(cli, folder, monkeypatch):
    monkeypatch.delattr("simgemm.explore.comparing.run_layers")
    outcome = cli("compare", "case.toml", "--vs", "m=1:17", "--plot", "all.png")
    assert outcome.status == 2 and "room for 16" in outcome.err


def test_a_large_matrix_is_refused_before_it_is_read(cli, folder):
    np.lib.format.open_memmap("a.npy", "w+", "f2", (4096, 8192))
    cli("run", "case.toml")  # So that imports are not counted.
    tracemalloc.start()
    outcome = cli("run", "--arch", "toy", "--a", "a.npy", "--b", "a.npy")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "b must be k x n" in outcome.err and peak_bytes < 8 << 20


def test_a_large_matrix_gives_the_same_values(cli, folder, monkeypatch):
    monkeypatch.setattr("simgemm.numerics.matrix_files._MAPPED_BYTES", 0)
    a = np.arange(64, dtype="f4").reshape(8, 8) % 5
    np.save("a.npy", np.asfortranarray(a.astype(">f4")))
    np.save("b.npy", a)
    cli("run", "--arch", "toy", "--a", "a.npy", "--b", "b.npy", "--output", "d.npy")
    assert (np.load("d.npy") == a @ a).all()


def test_an_endless_line(cli, folder):
    (folder / "long.csv").write_text("m,n,k\n1,1,1" + ",x" * 50_000)
    assert "line 2 is longer" in cli("predict", "long.csv", "--arch", "toy").err


def test_a_table_of_too_many_columns(cli, folder):
    (folder / "wide.csv").write_text("m,n,k" + "".join(f",c{at}" for at in range(1000)) + "\n1,1,1\n")
    assert "limit of 1,000 columns" in cli("predict", "wide.csv", "--arch", "toy").err
