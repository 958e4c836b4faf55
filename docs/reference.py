"""Rewrites the parts of the manual that come from the code: `python docs/reference.py`."""

import inspect
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer
from pydantic.fields import FieldInfo

import simgemm
from simgemm.arch.schema import Accuracy, Arch, Board, Buffer, Level, Pipe, Power, Provenance
from simgemm.cases.names import ALIASES, squeeze
from simgemm.cli import make_app
from simgemm.kernels import kernel_named, kernel_names
from simgemm.numerics.formats import _SPELLINGS as TYPE_SPELLINGS
from simgemm.numerics.formats import FORMATS
from simgemm.operators import OPERATORS
from simgemm.operators.gemm import Problem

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
    "list": "views.md#the-report",
    "show": "views.md#the-report",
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
PLACEHOLDERS = {int: "N", float: "X", Path: "FILE"}
FEWEST_REPEATS = 5

Row = tuple[str, str, str]
"""A case value's name, default and meaning."""


def table(header: str, rows: Iterable[Iterable[str]]) -> Iterator[str]:
    yield from ("", f"| {header} |", "|---" * (header.count("|") + 1) + "|")
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def default_of(field: FieldInfo, without: str) -> str:
    if field.is_required():
        return without
    return "" if field.default in (None, {}, "", Board()) else f"`{json.dumps(field.default)}`"


def arch_keys() -> Iterator[str]:
    for title, record in ARCH_TABLES.items():
        yield from ("", f"### {title}")
        rows = [
            (f"`{name}`", default_of(field, "" if name == "name" else "required"), field.description)
            for name, field in record.model_fields.items()
            if not field.exclude
        ]
        yield from table("Key | Default | Meaning", rows)


def value_rows(fields: dict[str, FieldInfo], without: str) -> Iterator[Row]:
    for name, field in fields.items():
        meaning = field.description or ""
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if not all(f"`{choice}`" in meaning for choice in choices if choice != field.default):
            meaning += f" One of {code(choices)}."
        default = default_of(field, "required" if name in ("m", "n", "k", "q_len", "head_dim") else without)
        yield name, default, meaning


def values_section(rows: list[Row], aliases: dict[str, str], earlier: dict[str, list[Row]]) -> Iterator[str]:
    """Rows that an earlier section already has are only named."""
    like = max(earlier, key=lambda link: len(set(rows) & set(earlier[link])), default="")
    same = [row for row in rows if row in earlier.get(like, ())]
    if len(same) < FEWEST_REPEATS:
        same = []
    if same:
        yield from ("", f"As in {like}: {code(name for name, _, _ in same)}.")
    own = [row for row in rows if row not in same]
    if own:
        cells = [(f"`{name}`", *rest, code(others(name, aliases))) for name, *rest in own]
        yield from table("Value | Default | Meaning | Also", cells)
    if aliases is not ALIASES:
        unlisted = [name for name in dict.fromkeys(aliases.values()) if name not in [row[0] for row in own]]
        pairs = [f"{code(also)} for `{name}`" for name in unlisted if (also := others(name, aliases))]
        if pairs:
            yield from ("", f"It also takes {'; '.join(pairs)}.")


def others(name: str, aliases: dict[str, str]) -> list[str]:
    return [alias for alias, own in aliases.items() if own == name and squeeze(alias) != squeeze(name)]


def case_values() -> Iterator[str]:
    gemm = list(value_rows(Problem.model_fields, ""))
    yield from ("", "## The problem", *values_section(gemm, ALIASES, {}))
    for op, operator in list(OPERATORS.items())[1:]:
        rows = [row for row in value_rows(operator.model_fields, "") if row[0] != "op"]
        yield from ("", f"## `op = {op}`", *values_section(rows, ALIASES, {"[a GEMM](#the-problem)": gemm}))
    yield from ("", "## Types")
    types = [
        (f"`{name}`", str(each.bits), f"`{each.storage_name}`", code(TYPE_SPELLINGS.get(name, ())))
        for name, each in FORMATS.items()
    ]
    yield from table("Type | Bits | Its arrays | Also", types)
    yield from ("", "## Names that kernels share", "", "These hold in every kernel that has the value.")
    shared = [name for name in dict.fromkeys(ALIASES.values()) if name not in Problem.model_fields]
    yield from table("Value | Also", [(f"`{name}`", code(others(name, ALIASES))) for name in shared])
    earlier: dict[str, list[Row]] = {}
    for kernel in map(kernel_named, kernel_names()):
        rows = list(value_rows(kernel.Params.model_fields, "chosen"))
        aliases = {alias: own for alias, own in kernel.aliases.items() if alias not in ALIASES}
        yield from ("", f"## `{kernel.name}`", "", inspect.getdoc(kernel).partition("\n")[0])
        if features := code(name for name in Problem.FEATURES if name in kernel.features):
            yield f"Optional features: {features}."
        yield from values_section(rows, aliases, earlier)
        earlier[f"[`{kernel.name}`](#{kernel.name})"] = rows


def flag_row(option: Any, hint: Any) -> list[str]:
    kind = next((word for each, word in PLACEHOLDERS.items() if each in (hint, *get_args(hint))), "TEXT")
    value = "" if option.is_flag else f" {option.metavar or kind}"
    default = "" if option.is_flag or option.default is None else f" `{option.default}` by default."
    return [code([option.opts[0] + value, *option.opts[1:], *option.secondary_opts]), option.help + default]


def commands() -> Iterator[str]:
    found = typer.main.get_command(make_app()).commands
    for name in sorted(found, key=list(COMMAND_PAGES).index):
        command = found[name]
        options = [each for each in command.params if each.opts[0].startswith("-")]
        arguments = [
            each.name.upper() if each.required else f"[{each.name.upper()}]"
            for each in command.params
            if each not in options
        ]
        usage = " ".join(["simgemm", name, *arguments, command.options_metavar])
        summary = command.help.partition("\n")[0]
        yield from ("", f"## `{name}`", "", f"`{usage}`", "", f"{summary} [More]({COMMAND_PAGES[name]})")
        if options:
            hints = get_type_hints(command.callback)
            yield from table("Flag | Meaning", [flag_row(each, hints[each.name]) for each in options])


def functions() -> Iterator[str]:
    for name in simgemm.__all__:
        if inspect.isfunction(function := getattr(simgemm, name)):
            parameters = inspect.signature(function).parameters.values()
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
            yield from ("", f"### `{name}`", "", f"`simgemm.{name}{bare}`", "", inspect.getdoc(function))


WRITERS = {"own-chip.md": arch_keys, "cases.md": case_values, "commands.md": commands, "python.md": functions}


def current_pages() -> Iterator[tuple[Path, str]]:
    for name, lines in WRITERS.items():
        page = Path(__file__).with_name(name)
        yield page, page.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines()) + "\n"


if __name__ == "__main__":
    for page, text in current_pages():
        page.write_text(text, "utf-8")
