"""Rewrites the parts of the manual that come from the code: `python docs/reference.py`."""

import inspect
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import typer
from pydantic.fields import FieldInfo

import simgemm
from simgemm.arch.schema import Accuracy, Arch, Board, Buffer, Level, Pipe, Power, Provenance
from simgemm.cases.names import ALIASES, TRIPLES, squeeze
from simgemm.cli import make_app
from simgemm.kernels import kernel_named, kernel_names
from simgemm.numerics.formats import _SPELLINGS as TYPE_SPELLINGS
from simgemm.numerics.formats import FORMATS
from simgemm.operators import OPERATORS

MARK = "<!-- reference.py writes from here to the end -->\n"

ARCH_TABLES = {
    "The top level": Arch,
    "`[buffers.NAME]`": Buffer,
    "`[pipes.NAME]`": Pipe,
    "`[memory.NAME]`": Level,
    "`[power]`": Power,
    "`[board]`": Board,
    "`[accuracy.KERNEL]`": Accuracy,
    "Beside a `value`": Provenance,
}
# In the order of the reference, each with the page that explains it.
COMMAND_PAGES = {
    "run": "views.md",
    "list": "cases.md",
    "show": "cases.md",
    "serve": "live.md",
    "compare": "explore.md#compare",
    "sweep": "explore.md#sweep",
    "tune": "explore.md#tune",
    "predict": "tables.md",
    "workload": "workloads.md",
    "profile": "profile.md",
    "measure": "measuring.md",
    "validate": "calibration.md#validate",
    "calibrate": "calibration.md#calibrate",
}
# By the kernel's folder.
VENDORS = {
    "nvidia": "NVIDIA's kernels, and `warp-specialized`",
    "ascend": "Ascend's kernels",
    "mthreads": "MUTLASS's other kernels",
    "arm": "KUPL's kernel",
    "generic": "The portable kernels",
}


def table(header: str, rows: Iterable[Iterable[str]]) -> Iterator[str]:
    yield from ("", f"| {header} |", "|---" * (header.count("|") + 1) + "|")
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def with_spellings(name: str, spellings: Iterable[str]) -> str:
    others = code(other for other in dict.fromkeys(spellings) if squeeze(other) != squeeze(name))
    return f"`{name}` ({others})" if others else f"`{name}`"


def key_cell(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return f"`{name}`" if name == "name" else f"**`{name}`**"
    has_default = field.default and field.default != Board()
    return f"`{name}={json.dumps(field.default)}`" if has_default else f"`{name}`"


def arch_keys() -> Iterator[str]:
    for title, record in ARCH_TABLES.items():
        yield from ("", f"### {title}", "")
        for name, field in record.model_fields.items():
            if not field.exclude:
                yield f"- {key_cell(name, field)}: {field.description}"


def case_values() -> Iterator[str]:
    """Each name once, with the operator or the vendor that first has it."""
    kernels = list(map(kernel_named, kernel_names()))
    spellings = defaultdict(list)
    for aliases in (ALIASES, *(kernel.aliases for kernel in kernels)):
        for alias, name in aliases.items():
            spellings[name].append(alias)
    by_vendor: dict[str, dict[str, None]] = {vendor: {} for vendor in VENDORS.values()}
    for kernel in kernels:
        vendor = VENDORS[kernel.__module__.split(".")[2]]
        by_vendor[vendor].update(dict.fromkeys(kernel.Params.model_fields))
    vendors_with = Counter(name for names in by_vendor.values() for name in names)
    groups = {
        **{f"`op={op}`": operator.model_fields for op, operator in OPERATORS.items()},
        "Many kernels": [*TRIPLES, *(name for name, count in vendors_with.items() if count > 1)],
        **by_vendor,
    }
    rows, listed = [], {"op"}
    for title, names in groups.items():
        if new := [name for name in names if name not in listed]:
            rows.append((title, ", ".join(with_spellings(name, spellings[name]) for name in new)))
            listed.update(new)
    yield from table("Of | Values", rows)
    types = (with_spellings(name, TYPE_SPELLINGS.get(name, ())) for name in FORMATS)
    yield from ("", "## Types", "", f"{', '.join(types)}.")


def commands() -> Iterator[str]:
    found = typer.main.get_command(make_app()).commands
    rows = []
    for name in sorted(found, key=list(COMMAND_PAGES).index):
        names = [[*each.opts, *each.secondary_opts] for each in found[name].params]
        flags = ", ".join("/".join(f"`{flag}`" for flag in each) for each in names if each[0][0] == "-")
        summary = found[name].help.partition("\n")[0].split(". ")[0].removesuffix(".")
        rows.append((f"[`{name}`]({COMMAND_PAGES[name]})", summary, flags))
    yield from table("Command | What it does | Its flags", rows)


def functions() -> Iterator[str]:
    rows = []
    for name in simgemm.__all__:
        if inspect.isfunction(function := getattr(simgemm, name)):
            parameters = inspect.signature(function).parameters.values()
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
            rows.append((f"`{name}{bare}`", inspect.getdoc(function).partition("\n")[0]))
    yield from table("Function | What it does", rows)


WRITERS = {"own-chip.md": arch_keys, "cases.md": case_values, "commands.md": commands, "python.md": functions}


def current_pages() -> Iterator[tuple[Path, str]]:
    for name, lines in WRITERS.items():
        page = Path(__file__).with_name(name)
        yield page, page.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines()) + "\n"


if __name__ == "__main__":
    for page, text in current_pages():
        page.write_text(text, "utf-8")
