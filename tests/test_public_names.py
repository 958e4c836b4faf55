import ast
import subprocess
import sys

import public_names
from manual import ROOT

import simgemm


def test_nothing_public_has_gone_or_changed():
    assert public_names.lost(public_names.pinned(), public_names.current()) == {}


def test_a_change_that_breaks_callers_counts_as_a_loss_and_an_addition_does_not():
    def losses(function):
        def names(each):
            return {"f": set(public_names.parameters(each))}

        return public_names.lost(names(lambda a, b=1: 0), names(function)).get("f")

    assert losses(lambda a, b=1, c=2, *, d=3: 0) is None
    assert losses(lambda a, b=2: 0) == ["b=1"]
    assert losses(lambda a, c=0, b=1: 0) == ["1:b"]
    assert losses(lambda a, b=1, *, c: 0) == ["requires(a)"]
    assert public_names.lost({"command list": set()}, {}) == {"command list": []}


def test_type_checkers_see_the_names_that_are_loaded_on_first_use():
    nodes = ast.walk(ast.parse((ROOT / "simgemm/__init__.py").read_bytes()))
    seen = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("simgemm"):
            exec(ast.unparse(node), {}, seen)
    assert seen == {name: getattr(simgemm, name) for name in simgemm.__all__}


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "simgemm", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "pydantic", "matplotlib", "scipy", "simpy"}
