"""The live page's server, over HTTP on loopback, and its answers."""

import asyncio
import json
import shlex
import socket
import time
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import simgemm
from simgemm.cases.case import Layer, read_request
from simgemm.operators import OPERATORS
from simgemm.serve import answers, workers
from simgemm.serve.controls import first_problems
from simgemm.serve.lessons import lessons
from simgemm.serve.shelf import Shelf
from simgemm.support import files

LESSON = {"scenario": "lesson-double-buffering"}


def send(server, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(server).netloc, timeout=120)
    headers = {"Content-Type": "application/json"} | {
        name.replace("_", "-"): text for name, text in headers.items()
    }
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def picture(values, shelf=None):
    return answers.picture(shelf or Shelf(), answers.Question(values=values))


def test_a_lesson_takes_the_cycles_worked_by_hand(server):
    answer = json.loads(send(server, "/picture", {"values": LESSON | {"stages": "1"}})[1])
    assert answer["cycles"] == 4 * 292 + 132
    # The matrix unit works from cycle 164 to 292: intervals 12.1 to 21.6 of 96.
    assert answer["coresBusy"]["digits"][0][:24] == "0" * 12 + "8" + "9" * 8 + "500"


def test_only_its_own_page_is_answered(server):
    own = server.rstrip("/")
    assert own.startswith("http://127.0.0.1:")
    assert send(server, "/picture", {"values": LESSON}, Origin=own)[0] == 200
    assert send(server, "/", Host="localhost:9000")[0] == 200
    for path, body in (("/", None), ("/catalog", None), ("/picture", {"values": LESSON})):
        for header in (
            {"Host": "site.example"},
            {"Host": "localhost.site.example", "Origin": "http://localhost.site.example"},
            {"Origin": "http://site.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert send(server, path, body, **header)[0] == 403, header
    assert send(server, "/picture", {"values": LESSON}, Content_Type="text/plain")[0] == 415
    assert send(server, "/picture")[0] == 405
    assert send(server, "/../pyproject.toml")[0] == 404
    assert send(server, "/picture", {"values": {"m": [1]}})[0] == 400


def test_no_request_opens_a_path_or_runs_a_file(server, tmp_path):
    (tmp_path / "kernel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "chip.toml").write_text('extends = "toy"')
    (tmp_path / "case.toml").write_text('arch = "toy"\nm = 32\nn = 32\nk = 32')
    named = {
        "kernel": "kernel.py",
        " K-er_NEL": "kernel.py",
        "arch": "chip.toml",
        "Arch": "chip.toml",
        "scenario": "case.toml",
    }
    for path in ("/picture", "/tune", "/image", "/bits"):
        for name, file in named.items():
            answer = json.loads(send(server, path, {"values": LESSON | {name: str(tmp_path / file)}})[1])
            assert "must be named on the command line" in answer["error"], (path, name)
    pinned = {"values": LESSON, "pinned": LESSON | {"kernel": str(tmp_path / "kernel.py")}}
    assert b"command line" in send(server, "/image", pinned)[1]
    assert not (tmp_path / "ran").exists()


def test_a_taken_port_or_a_wrong_case_is_refused_at_once(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli("serve", "--no-browser", "--port", taken.getsockname()[1])
    assert outcome.status == 2 and "Choose another with --port" in outcome.err
    assert "Did you mean 'toy'" in cli("serve", "--no-browser", "--arch", "tay").err


def test_stale_work_is_dropped_and_long_work_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "MAX_WAITING", 1)

    async def main():
        pool = workers.Workers(int)
        await pool.start()
        try:
            long = [asyncio.create_task(pool.run(partial(time.sleep, 600), 0.5))]
            await asyncio.sleep(0)
            long.append(asyncio.create_task(pool.run(partial(time.sleep, 600), 0.5)))
            await asyncio.sleep(0)
            with pytest.raises(simgemm.SimgemmError, match="too many requests"):
                await pool.run(int, 60)
            monkeypatch.undo()
            stale = asyncio.create_task(pool.run(partial(Path.touch, tmp_path / "stale"), 60))
            await asyncio.sleep(0)
            stale.cancel()
            for job in long:
                with pytest.raises(simgemm.SimgemmError, match=r"limit of 0\.5 s"):
                    await job
            await pool.run(partial(Path.touch, tmp_path / "fresh"), 60)
        finally:
            pool.stop()

    asyncio.run(main())
    assert [path.name for path in tmp_path.iterdir()] == ["fresh"]


def test_the_command_and_the_scenario_file_give_the_pages_case(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my chip's.toml").write_text('extends = "toy"')
    Path("own.py").write_text(Path(simgemm.kernels.generic.simple.__file__).read_text())
    own = {"arch": "my chip's.toml", "kernel": "own.py"}
    shelf = Shelf.of(read_request(Layer(own | {"m": 32, "n": 32, "k": 32}, "", may_run_code=True)))
    answer = picture(LESSON | own | {"stages": "1", "set.dram.latency_cycles": "200"}, shelf)
    Path("folder").mkdir()
    Path("folder/case.toml").write_text(answer["scenario"])
    for words in (shlex.split(answer["command"])[1:], ["run", "folder/case.toml", "--kernel", "own.py"]):
        assert json.loads(cli(*words, "--json").out)["cycles"] == answer["cycles"] == 1300 + 5 * 100


@pytest.mark.parametrize(
    "scenario",
    [pytest.param(name, marks=[pytest.mark.full] * ("order" in name)) for name in files.shipped("scenario")],
)
def test_every_scenario_opens_and_its_address_holds_the_same_case(scenario):
    answer = picture({"scenario": scenario})
    assert read_request(*Shelf().layers(answer["given"])).complete().values == (
        read_request(*Shelf().layers({"scenario": scenario})).complete().values
    )
    assert set(answer["given"]) <= {control["name"] for control in answer["controls"]}
    json.dumps(answer, allow_nan=False)


@pytest.mark.parametrize("op", OPERATORS)
def test_every_operator_starts_with_a_case_that_runs(op):
    assert "error" not in picture({"arch": "h100-sxm", "op": op} | first_problems()[op])


def test_both_ends_of_every_slider_of_the_chip_are_numbers_that_it_accepts():
    case = {"arch": "h100-sxm", "m": "256", "n": "256", "k": "256"}
    sliders = [each for each in picture(case)["controls"] if each["name"].startswith("set.")]
    assert {"set.cores", "set.clock_mhz", "set.memory.dram.gb_per_s", "set.buffers.smem.capacity_bytes"} < {
        each["name"] for each in sliders if each["group"] == "chip"
    }
    for end in (0, -1):
        read_request(*Shelf().layers(case | {each["name"]: str(each["stops"][end]) for each in sliders}))


def test_each_lesson_has_a_question_cases_that_run_and_a_reason():
    shipped = [name for name in files.shipped("scenario") if name.startswith("lesson-")]
    assert sorted(lesson["scenario"] for lesson in lessons()) == sorted(shipped)
    for lesson in lessons():
        assert "?" in lesson["question"] and lesson["why"] and len(lesson["cases"]) > 1
        for values in lesson["cases"]:
            read_request(*Shelf().layers({"scenario": lesson["scenario"]} | values)).complete()


def test_only_splitting_k_changes_the_bits():
    base = {"scenario": "lesson-bits", "k": "512"}
    same, split = (
        answers.bits(Shelf(), answers.Question(values=base | change, pinned=base))["lines"][-1]
        for change in ({"stages": "3"}, {"split_k": "2"})
    )
    assert same.startswith("0 of 4,096") and "of 4,096" in split and not split.startswith("0")
