"""The manual's kernel, used as the manual says."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT, saved_file

import simgemm
from simgemm.cases.case import resolve
from simgemm.explore.advice import advise
from simgemm.kernels import guarded, kernel_from_file
from simgemm.program import Agent, Phase
from simgemm.run.simulation import python_layers
from simgemm.support import files
from simgemm.views.plots import VIEWS

PAGE = "docs/own-kernel.md"
SOUND = saved_file(PAGE, "my_kernel.py")
CASE = {"arch": "toy", "kernel": "mine.py", "m": 64, "n": 48, "k": 100}


@pytest.fixture(autouse=True)
def kernel_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOUND)


def test_it_is_about_forty_lines():
    assert len(SOUND.splitlines()) <= 42


def test_it_gives_the_exact_product_of_a_ragged_batch():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (2, 70, 100)), rng.integers(-4, 5, (2, 100, 33))
    result = simgemm.simulate(arch="toy", kernel="mine.py", a=a.astype(np.float16), b=b.astype(np.float16))
    assert (result.output == a @ b).all()
    assert not result.races


@pytest.mark.parametrize("view", VIEWS)
def test_every_plot_draws_it(view):
    assert simgemm.plot(simgemm.simulate(**CASE), view).axes


@pytest.mark.parametrize(
    ("wait", "ring"),
    [
        ("wait=a.free, ", "A"),
        ("wait=ready, ", "A"),
        ("agent.wait(acc.free)", "acc"),
        ('agent.drain("matrix")', "acc"),
    ],
)
def test_each_wait_is_needed(wait, ring):
    Path("mine.py").write_text(SOUND.replace(wait, ""))
    result = simgemm.simulate(**CASE, verify=True)
    assert not result.verification.passed
    assert any(race.slot.endswith(repr(ring)) for race in result.races)


def test_compare_and_the_plots_name_a_race(cli):
    Path("racy.py").write_text(SOUND.replace("wait=a.free, ", ""))
    both = simgemm.compare(**CASE, vs=[{"kernel": "racy.py"}])
    sound, racy = both.results
    race = str(racy.races[0])
    outcome = cli("compare", *(f"--{name}={value}" for name, value in CASE.items()), "--vs", "kernel=racy.py")
    assert outcome.status == 1 and f"kernel=racy.py: {race}" in outcome.out
    assert [row["races"] for row in both.rows()] == [0, len(racy.races)]
    assert [race in axes.get_title("left") + axes.get_title() for axes in both.plot().axes] == [False, True]
    assert race in " ".join(simgemm.plot(racy, "causes").get_suptitle().split())
    assert "Race" not in simgemm.plot(sound, "causes").get_suptitle()


def test_predict_and_advice_give_no_time_for_a_race(cli):
    Path("mine.py").write_text(SOUND.replace("wait=a.free, ", ""))
    Path("cases.csv").write_text("arch,m,n,k\ntoy,64,64,512\n")
    outcome = cli("predict", "cases.csv", "--kernel", "mine.py")
    assert outcome.status == 1 and "Race on slot 0 of 'A'" in outcome.err
    notes = [each.note for each in advise(simgemm.estimate(**CASE | {"k": 512}))]
    assert notes and all(note.startswith("Cannot run: Race") for note in notes)


def test_a_named_class_from_python_is_searched_for_races_too():
    namespace = {"__name__": "notebook"}
    exec(SOUND.replace("wait=a.free, ", ""), namespace)
    (family,) = (each for each in simgemm.Kernel.__subclasses__() if each in namespace.values())
    family.name = "mine"
    assert simgemm.simulate(**CASE | {"kernel": family}).races


def test_a_workspace_takes_any_spelling_of_its_type_and_layout():
    program = resolve(*python_layers(None, CASE)).program
    assert program.tensor("w", "mn", "fp32", "ColumnMajor").layout.stride == (1, 64)
    with pytest.raises(simgemm.SimgemmError, match="rows"):
        program.tensor("w", "mn", "f32", "rows")


def test_the_wait_of_b_is_implied_by_that_of_a():
    Path("mine.py").write_text(SOUND.replace("wait=b.free, ", ""))
    assert simgemm.simulate(**CASE, verify=True).verified


def test_the_page_quotes_the_race_as_it_is_reported():
    Path("mine.py").write_text(SOUND.replace("wait=a.free, ", ""))
    race = simgemm.simulate(**CASE | {"m": 32, "n": 32, "k": 128}).races[0]
    assert str(race) in " ".join((ROOT / PAGE).read_text(encoding="utf-8").split())


def test_a_quick_edit_of_the_same_length_is_seen():
    before = simgemm.simulate(**CASE)
    Path("mine.py").write_text(SOUND.replace("Size = 2", "Size = 1"))
    assert (before.case["stages"], simgemm.simulate(**CASE).case["stages"]) == (2, 1)
    assert [path.name for path in Path().iterdir()] == ["mine.py"]


def test_a_file_from_notepad_runs():
    Path("mine.py").write_bytes(SOUND.replace("\n", "\r\n").encode("utf-8-sig"))
    assert simgemm.simulate(**CASE, verify=True).verified


def test_tune_finds_the_best_of_its_space():
    # Its space ends at 4 stages, where the best lies, so the search goes on past that.
    times = [simgemm.estimate(**CASE, tile_k=k, stages=s).time_us for k in (16, 32, 64) for s in range(1, 9)]
    best = simgemm.tune(**CASE)[0]
    assert best.time_us == min(times) == simgemm.estimate(**best.case).time_us


def test_it_can_be_sent_to_a_worker_that_has_not_seen_its_file():
    from loky.backend.reduction import dumps, loads

    sent = bytes(dumps(kernel_from_file(Path("mine.py"))))
    Path("mine.py").unlink()
    assert simgemm.simulate(**CASE | {"kernel": loads(sent)}, verify=True).verified


@pytest.mark.parametrize(
    ("scenario", "changes"),
    [
        *((name, {}) for name in files.shipped("scenario")),
        ("lesson-bits", {"split_k": 3, "m": 50, "batch": 2}),
        ("catlass-basic", {"preload": True, "shuffle_k": True, "k": 1000, "blocks": 2}),
        (None, {"arch": "h100-sxm", "m": 300, "n": 520, "k": 200, "beta": 2, "has_bias": True}),
    ],
)
def test_the_checks_pass_a_subclass_of_a_shipped_kernel(scenario, changes):
    case = resolve(*python_layers(scenario, changes))
    own = guarded(type("Own", (case.request.family,), {"__module__": __name__}))
    assert own.is_guarded
    if case.request.family.trials(case.request.problem, case.request.arch, {}):
        # Only a shipped kernel's default is chosen by trials.
        changes = changes | case.kernel.params.model_dump()
    assert (
        resolve(*python_layers(scenario, changes | {"kernel": own})).program.op_count == case.program.op_count
    )


def test_the_reference_names_real_calls_and_keywords():
    owners = {
        "agent": Agent,
        "phase": Phase,
        "program": simgemm.Program,
        "tile": simgemm.Tile,
        "simgemm": simgemm,
    }
    reference = (ROOT / PAGE).read_text(encoding="utf-8").split("## Reference")[1]
    calls = re.findall(rf"\b({'|'.join(owners)})\.(\w+)\(([^`]*)", reference)
    for owner, name, arguments in calls:
        parameters = inspect.signature(getattr(owners[owner], name)).parameters
        assert set(re.findall(r"(\w+)=", arguments)) <= set(parameters), name
    assert {name for owner, name, _ in calls if owner == "agent"} == {n for n in vars(Agent) if n[0] != "_"}


def test_tune_leaves_out_tilings_that_race(cli):
    Path("mine.py").write_text(SOUND.replace("wait=a.free, ", ""))
    with pytest.raises(simgemm.SimgemmError, match=r"No tiling can run.*Race on slot"):
        simgemm.tune(**CASE, stages=1)
    # One tile of two steps is safe in two slots, as none is written twice.
    status, out, _ = cli(
        "tune", "--arch=toy", "--kernel=mine.py", "--m=32", "--n=32", "--k=64", "--tile-k=32"
    )
    assert (status, "RACES in 1, which are left out. Race on slot 0 of 'A'" in out) == (1, True)
