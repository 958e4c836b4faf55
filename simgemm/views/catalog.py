"""The text of `simgemm list` and `simgemm show`: archs, kernels and scenarios."""

import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from simgemm.arch import Arch, load_arch
from simgemm.arch.schema import Provenance, flatten
from simgemm.cases.case import Layer, describes_arch, resolve, scenario_layer
from simgemm.cases.names import ALIASES, TRIPLES
from simgemm.kernels import kernel_from_file, kernel_named, kernel_names
from simgemm.kernels.shared.kernel import AnyKernel
from simgemm.operators import OPERATORS
from simgemm.support import files
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.spelling import respelt
from simgemm.views.text import cell_text, number_text, table, terminal_columns, wrap

KINDS = ("archs", "kernels", "scenarios")
_EXAMPLE_SIZE = 4096
_NOT_NUMBERS = {"format_version", "name", "description", "default_kernel", "accuracy", "sources"}


def listing(kind: str | None = None) -> str:
    """One kind of thing, or all three."""
    wanted = [each for each in KINDS if kind is None or kind.lower() in (each, each[:-1])]
    if not wanted:
        raise unknown("kind", kind, KINDS)
    archs = [load_arch(name) for name in sorted(files.shipped("arch"))]
    tables = {
        "archs": (
            ("name", "default kernel", "what it is"),
            [(arch.name, arch.default_kernel, arch.description) for arch in archs],
        ),
        "kernels": (
            ("name", "what it is"),
            [(name, _first_line(kernel_named(name))) for name in kernel_names()],
        ),
        "scenarios": (
            ("name", "what it is"),
            [
                (name, files.read_toml(path).get("description"))
                for name, path in files.shipped("scenario").items()
            ],
        ),
    }
    blocks = [_block(each.capitalize(), tables[each][1], tables[each][0]) for each in wanted]
    return "\n\n".join([*blocks, "`simgemm show NAME` gives any of them in full."])


def description(name: str) -> str:
    """Whatever has this name, or is in this file."""
    key = name.lower().replace("_", "-")
    if key.endswith(".py"):
        parts = [*_kernel(kernel_from_file(files.as_path(name)))]
    elif key.endswith(".toml"):
        is_arch = describes_arch(files.read_toml(files.as_path(name)))
        parts = [*(_arch(load_arch(name)) if is_arch else _scenario(name))]
    else:
        archs, scenarios = files.shipped("arch"), files.shipped("scenario")
        parts = [
            *(_arch(load_arch(key)) if key in archs else ()),
            *(_kernel(kernel_named(key)) if key in kernel_names() else ()),
            *(_scenario(key) if key in scenarios else ()),
        ]
        if not parts:
            raise unknown("arch, kernel or scenario", name, [*archs, *kernel_names(), *scenarios])
    return "\n\n".join(filter(None, parts))


def _arch(arch: Arch) -> Iterator[str]:
    kernel_named(respelt(arch.default_kernel, kernel_names()), f"default_kernel of {arch.name}")
    yield _paragraph(f"Arch {arch.name}: {arch.description}".removesuffix(": "))
    types = dict.fromkeys(name for pipe in arch.pipes.values() for name in pipe.macs_per_cycle)
    yield _block("Peak TFLOP/s", [(name, number_text(arch.peak_tflops(name))) for name in types])
    runs = [name for name in kernel_names() if name in arch.kernels or kernel_named(name).portable]
    yield _block(
        "Kernels, and the error of their time",
        [(name + " (default)" * (name == arch.default_kernel), _accuracy(arch, name)) for name in runs],
    )

    groups: dict[str, list[tuple[str, str, str, str]]] = {}
    marks: Counter[str] = Counter()
    for key, value in flatten(arch.model_dump(exclude=_NOT_NUMBERS, exclude_unset=True)):
        parts = key.split(".")
        depth = 0 if len(parts) == 1 else 1 if parts[0] in ("buffers", "power", "board") else 2
        is_number = type(value) in (int, float)
        known = arch.provenance.get(key, Provenance.model_validate({}) if is_number else None)
        bounds = (
            f" (may be fitted in {' to '.join(map(number_text, known.fit))})" if known and known.fit else ""
        )
        groups.setdefault(f"[{'.'.join(parts[:depth])}]" if depth else "Chip", []).append(
            (
                ".".join(parts[depth:]),
                f"{value:,.12g}" if is_number else cell_text(value),
                known.mark if known else "",
                (known.source + bounds).strip() if known else "",
            )
        )
        marks.update([known.mark] if known else [])
    # One table for all groups, so that their columns line up.
    widths = [max(len(row[at]) for rows in groups.values() for row in rows) for at in range(3)]
    for title, rows in groups.items():
        yield _block(
            title, [(a.ljust(widths[0]), b.rjust(widths[1]), c.ljust(widths[2]), d) for a, b, c, d in rows]
        )
    yield _block("Sources", list(arch.sources.items()))
    tally = ", ".join(f"{count} {mark}" for mark, count in marks.most_common())
    yield _paragraph(
        f"Numbers: {tally}. Change one for a run with --set, as in --set cores={arch.cores * 2}."
    )


def _accuracy(arch: Arch, kernel: str) -> str:
    if (known := arch.accuracy.get(kernel)) is None:
        return "uncalibrated"
    seen = "that the fit saw" if known.fitted else "that were not fitted"
    types = f" ({', '.join(known.dtypes)})" if known.dtypes else ""
    text = f"mean {known.mean_error_percent:.1f}% on {known.rows} rows {seen}{types}; {known.note}"
    return text.removesuffix("; ")


def _kernel(family: type[AnyKernel]) -> Iterator[str]:
    yield _paragraph(f"Kernel {family.name}: {_first_line(family)}")
    for paragraph in inspect.cleandoc(family.__doc__ or "").split("\n\n")[1:]:
        yield _paragraph(paragraph)
    archs = [
        name
        for name in sorted(files.shipped("arch"))
        if family.portable or family.name in load_arch(name).kernels
    ]
    yield _paragraph(f"Runs on {'any arch' if family.portable else ', '.join(archs)}.")

    own = family.Params.model_fields
    example, place = (
        _example(family, archs) if any(field.is_required() for field in own.values()) else ({}, "")
    )
    chosen = {
        name: f"{cell_text(example.get(name, ''))}*" for name, field in own.items() if field.is_required()
    }
    header = ("name", "default", "meaning")
    yield _block("Its own values", [_value(family, *each, chosen) for each in own.items()], header)
    if chosen:
        yield _paragraph(f"  * Chosen to suit the problem and the chip{place}.")
    common: dict[str, FieldInfo] = {}
    for operator in (OPERATORS[op] for op in family.ops):
        for name, field in operator.model_fields.items():
            if name not in operator.FEATURES or name in family.features:
                common.setdefault(name, field)
    needed = {either[-1]: "needed" for either in OPERATORS[family.ops[0]].NEEDED}
    del common["op"]
    op = ("op", family.ops[0], f"The operator. One of: {cell_text(family.ops)}.")
    rows = [op, *(_value(family, *each, needed) for each in common.items())]
    yield _block("The problem's values", rows, header)
    yield _block(
        "Short forms",
        [
            (name, f"{' x '.join(parts)}, such as 128x256x64.{_also(family, name)}")
            for name, parts in TRIPLES.items()
            if parts[0] in own
        ],
    )
    refused: dict[str, list[str]] = {}
    for name, reason in family.refusals.items():
        refused.setdefault(reason, []).append(name)
    yield _block(
        "Vendor's names that are refused", [[f"{', '.join(names)}: {why}"] for why, names in refused.items()]
    )
    yield _paragraph("Each name is a scenario key, a CSV column, a Python keyword and, with hyphens, a flag.")


def _measured_rows(arch: str, kernel: str) -> int:
    known = load_arch(arch).accuracy.get(kernel)
    return known.rows if known else 0


def _example(family: type[AnyKernel], archs: list[str]) -> tuple[dict[str, Any], str]:
    """The values that a large square problem gets, and where: on the best measured arch that runs it."""
    sizes, text = dict.fromkeys("mnk", _EXAMPLE_SIZE), f"m = n = k = {_EXAMPLE_SIZE}"
    if family.ops[0] == "attention":
        sizes = {"heads": 32, "q_len": _EXAMPLE_SIZE, "head_dim": 128}
        text = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    for arch in sorted(archs, key=lambda name: -_measured_rows(name, family.name)):
        try:
            values = {"arch": arch, "kernel": family} | sizes
            case = resolve(Layer(values, "an example"))
        except SimgemmError:
            continue
        return case.values, f"; this is for {text} in f16 on {arch}"
    return {}, ""


def _value(family: type[AnyKernel], name: str, field: FieldInfo, shown: dict[str, str]) -> tuple[str, ...]:
    default = shown.get(name, "" if field.is_required() else cell_text(field.default))
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    accepted = f" One of: {cell_text(choices)}." if choices else ""
    return name, default, f"{field.description or ''}{accepted}{_also(family, name)}".strip()


def _also(family: type[AnyKernel], name: str) -> str:
    aliases = [alias for alias, own in (ALIASES | dict(family.aliases)).items() if own == name != alias]
    return f" Also: {', '.join(aliases)}." if aliases else ""


def _scenario(name: str) -> Iterator[str]:
    layer = scenario_layer(name)
    about = files.read_toml(files.locate("scenario", name)).get("description", "")
    yield _paragraph(f"Scenario {name}: {about}".removesuffix(": "))
    yield _block("It gives", list(flatten(layer.values)))
    try:
        yield _block("Every value, with the defaults filled in", list(flatten(resolve(layer).values)))
    except SimgemmError as error:
        yield _paragraph(f"It does not run as it stands: {error}")
    yield _paragraph(f"Run it with `simgemm run {name}`. Flags override its values.")


def _first_line(family: type[AnyKernel]) -> str:
    return (family.__doc__ or "").strip().partition("\n")[0]


def _paragraph(text: str) -> str:
    return "\n".join(wrap(text, terminal_columns()))


def _block(title: str, rows: Any, header: tuple[str, ...] | None = None) -> str:
    return f"{title}\n{table(rows, header, indent=2, width=terminal_columns())}" if rows else ""
