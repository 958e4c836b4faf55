"""Do imports run one way, as the architecture page draws them?"""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

from simgemm.kernels import kernel_names
from simgemm.support import files

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "simgemm"


def layers():
    section = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("## ")[1]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}


def modules():
    """Each source file with the top-level module or package that it belongs to."""
    owners = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    return {path: owner for path, owner in owners.items() if not owner.startswith("__")}


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if match := re.match(r"simgemm\.(\w+)", prefix + alias.name):
                    yield match[1]


def test_the_page_places_every_module():
    assert set(layers()) ^ set(modules().values()) == set()


def test_a_module_imports_only_from_the_rows_above():
    depth = layers()
    upward = {
        (owner, other)
        for path, owner in modules().items()
        for other in imported(path)
        if other != owner and other in depth and depth[other] >= depth[owner]
    }
    assert upward == set()


def test_the_engine_and_the_executor_name_no_chip_or_kernel():
    names = {*files.shipped("arch"), *kernel_names()}
    for path, owner in modules().items():
        if owner in ("engine", "values"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, path


def test_no_modules_import_each_other_in_a_circle():
    names = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in modules()
    }
    graph = {}
    for name, path in names.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        wanted = [(f"{node.module}.{alias.name}", node.module) for node in nodes for alias in node.names]
        graph[name] = {whole if whole in names else module for whole, module in wanted} & names.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(names)
