import json

import numpy as np
import pytest

from simgemm.arch import load_arch
from simgemm.kernels import kernel_named, kernel_names
from simgemm.support import files

SMALL = ("run", "--arch", "toy", "--m", 32, "--n", 32, "--k", 96)

HASTY_KERNEL = """
import simgemm
from simgemm.program import TileGrid

class Hasty(simgemm.Kernel):
    "Never waits for B."

    def build(self, program):
        phase = program.phase("gemm", TileGrid((32, 32, 96), (32, 32)))
        a, b = phase.ring("A", "a", "sram", (32, 96)), phase.ring("B", "b", "sram", (96, 32))
        acc = phase.ring("acc", "d", "acc", (32, 32), dtype="f32")

        def issue(tile):
            agent = tile.agent()
            agent.load("load", a[0], signal=[a.full])
            agent.load("load", b[0])
            agent.mma("matrix", a[0], b[0], acc[0], start="zero", wait=[a.full], signal=[acc.full])
            agent.store("store", acc[0], wait=[acc.full])

        phase.each_tile(issue)
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")


def test_json_is_alone_on_standard_output_and_files_repeat_exactly(cli, tmp_path):
    views = ("--plot", "p.svg", "--trace", "t.json", "--html", "r.html", "--output", "d.npy")
    written = []
    for _ in range(2):
        status, out, _ = cli(*SMALL, "--json", "--timeline", "--explain", "--verify", *views)
        written.append({path.name: path.read_bytes() for path in tmp_path.iterdir()} | {"out": out})
    report = json.loads(out)
    assert (status, report["cycles"], report["verified"], report["folded"]) == (0, 716, True, False)
    assert sum(report["causes_us"].values()) == pytest.approx(0.716)
    assert "matrix |" in report["timeline"]
    assert report["advice"]
    assert set(written[0]) == {"p.svg", "t.json", "r.html", "d.npy", "out"}
    assert written[0] == written[1]


def test_matrices_come_from_files_and_go_to_one(cli):
    a, b = np.arange(12, dtype=np.float32).reshape(3, 4), np.arange(8, dtype=np.float32).reshape(4, 2)
    np.save("a.npy", a)
    np.save("b.npy", b)
    status, out, _ = cli("run", "--arch", "toy", "--a", "a.npy", "--b", "b.npy", "--output", "d.npy")
    assert (status, out.splitlines()[-1]) == (0, "Wrote d.npy")
    np.testing.assert_array_equal(np.load("d.npy"), a @ b)


def test_each_plot_gets_its_own_view(cli, tmp_path):
    assert (
        cli(*SMALL, "--plot", "a.svg", "--view", "causes", "--plot", "b.svg", "--view", "roofline").status
        == 0
    )
    assert "By period" in (tmp_path / "a.svg").read_text()
    assert "arithmetic intensity" in (tmp_path / "b.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--plot", "p.jpg"), "must end in .png, .svg or .pdf"),
        (("--plot", "nowhere/p.png"), "does not exist"),
        (("--view", "tiles"), "Give a --plot FILE"),
        (("--plot", "p.png", "--view", "tile"), "Did you mean 'tiles'"),
        (("--html", "same", "--trace", "same"), "also another output"),
        (("--html", "mine.toml"), "also an input"),
        (("--html", "chip.toml"), "also an input"),
        (("--view-cores", "0"), "need one of"),
        (("--timeline", "--view-window", "5"), "a start and a later end"),
    ],
)
def test_mistakes_are_refused_before_the_run(cli, tmp_path, monkeypatch, flags, message):
    (tmp_path / "chip.toml").write_text('extends = "toy"')
    (tmp_path / "mine.toml").write_text('arch = "chip.toml"\nm = 8\nn = 8\nk = 8')
    monkeypatch.setattr("simgemm.run.simulation.run_layers", lambda *_, **__: pytest.fail("It ran."))
    status, out, err = cli("run", "mine.toml", *flags)
    assert (status, out) == (2, "")
    assert message in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chip.toml", "mine.toml"]


def test_a_kernel_file_with_a_race_gets_every_view_and_status_1(cli, tmp_path):
    (tmp_path / "hasty.py").write_text(HASTY_KERNEL)
    views = ("--plot", "p.png", "--view", "buffers", "--html", "r.html", "--trace", "t.json", "--timeline")
    status, out, _ = cli(*SMALL, "--kernel", "hasty.py", "--verify", *views)
    assert status == 1
    assert "RACES    Race on" in out
    assert "FAILED" in out
    assert out.endswith("Wrote p.png, t.json, r.html\n")
    assert "Never waits for B." in cli("show", "hasty.py").out


def test_list_names_everything_and_show_shows_it(cli):
    listed = [line.split()[0] for line in cli("list").out.splitlines() if line.startswith("  ")]
    for name in (*files.shipped("arch"), *kernel_names(), *files.shipped("scenario")):
        assert name in listed
        status, out, _ = cli("show", name)
        assert (status, out.split()[1].rstrip(":")) == (0, name)
        assert "does not run" not in out
    assert "Archs" not in cli("list", "kernels").out


def test_show_gives_every_mark_and_source(cli):
    arch, out = load_arch("ascend-910b3"), " ".join(cli("show", "ascend-910b3").out.split())
    assert "cores 20 documented" in out
    for known in arch.provenance.values():
        assert " ".join(f"{known.mark} {known.source}".split()) in out
    assert all(source in out for source in arch.sources.values())


def test_show_gives_every_value_default_and_alias(cli):
    family, out = kernel_named("catlass-pingpong"), " ".join(cli("show", "catlass-pingpong").out.split())
    for text in (*family.Params.model_fields, *family.aliases, "tile_n 256*", "stages 2 ", "mL1"):
        assert text in out


def test_show_gives_the_defaults_of_a_kernels_first_operator_and_names_the_others(cli):
    out = " ".join(cli("show", "catlass-pingpong").out.split())
    for text in ("op gemm The operator. One of: gemm, grouped.", "batch 1 How many such GEMMs", "group_rows"):
        assert text in out


def test_show_takes_its_example_from_a_chip_that_the_kernel_was_measured_on(cli):
    out = " ".join(cli("show", "flash-2").out.split())
    assert "in f16 on h100-sxm" in out or "in f16 on h200-sxm" in out


def test_show_reads_a_users_files(cli, tmp_path):
    (tmp_path / "chip.toml").write_text('extends = "toy"\ncores = 3')
    (tmp_path / "mine.toml").write_text('arch = "chip.toml"\nm = 8')
    assert "cores 3 assumed" in " ".join(cli("show", "chip.toml").out.split())
    assert "does not run as it stands: n is missing" in cli("show", "mine.toml").out
    status, _, err = cli("show", "simpel")
    assert (status, "Did you mean 'simple'" in err) == (2, True)
