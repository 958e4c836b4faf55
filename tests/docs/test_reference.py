"""Does the manual cover what the code offers?"""

import json
import re
import runpy

import pytest
from manual import PAGES, ROOT, links, prose
from public_names import named_in

import simgemm

TOY = ("--arch", "toy", "--m", 32, "--n", 32, "--k", 64, "--json")
# Keyed by the chip's or the kernel's own names.
OPEN_TABLES = {"case", "changes", "point", "causes_us", "periods_us", "bytes_moved", "details", "by", "worst"}
TABLES_OF_RECORDS = {"pipes", "buffers", "constants"}


def test_the_generated_tables_are_those_of_the_code():
    pages = runpy.run_path(str(ROOT / "docs/reference.py"))["current_pages"]()
    stale = [page.name for page, text in pages if page.read_text("utf-8") != text]
    assert not stale, "Run `make reference`."


def test_every_public_name_is_described():
    assert set(simgemm.__all__) <= named_in("python.md")
    assert set(simgemm.kupl.__all__) <= named_in("kupl.md")


def test_every_environment_variable_is_described():
    sources = " ".join(path.read_text("utf-8") for path in (ROOT / "simgemm").rglob("*.py"))
    used = set(re.findall(r"SIMGEMM_\w+", sources))
    assert used == set(re.findall(r"SIMGEMM_\w+", prose(ROOT / "docs/commands.md")))


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {page for page in PAGES if page.parent == ROOT / "docs"} - linked == set()


def keys_in(data):
    if isinstance(data, list):
        for each in data:
            yield from keys_in(each)
    elif isinstance(data, dict):
        for key, value in data.items():
            yield key
            if key not in OPEN_TABLES | {"verification"}:
                yield from keys_in(list(value.values()) if key in TABLES_OF_RECORDS else value)


@pytest.mark.parametrize(
    "command",
    [
        ("run", *TOY, "--verify", "--explain", "--timeline"),
        ("compare", *TOY, "--vs", "stages=1", "--verify"),
        ("sweep", *TOY, "--stages", "1,2", "--jobs", 1),
        ("tune", *TOY, "--jobs", 1),
        ("workload", "sizes.csv", "--arch", "toy", "--json", "--jobs", 1),
        ("calibrate", "times.csv", "--free", "launch_us=0:9", "-o", "fit.toml", "--json", "--jobs", 1),
    ],
    ids=lambda command: command[0],
)
def test_every_json_key_is_described(command, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sizes.csv").write_text("m,n,k\n32,32,64\n")
    (tmp_path / "times.csv").write_text(
        "arch,m,n,k,time_us\ntoy,32,32,64,2\ntoy,32,32,96,2.2\ntoy,32,32,128,2.3\n"
    )
    outcome = cli(*command)
    assert outcome.status == 0, outcome.err
    assert set(keys_in(json.loads(outcome.out))) - named_in("results.md") == set()
