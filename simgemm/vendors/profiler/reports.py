"""The profiler's report block, CSV and JUnit file, each marked as simulated."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from simgemm.explore.report_files import ReportFile
from simgemm.support import writing
from simgemm.support.errors import SimgemmError
from simgemm.support.tables import read_table, write_table
from simgemm.vendors.profiler.library import Profiler
from simgemm.vendors.profiler.runs import Run

_REALS = ("alpha", "beta", "Runtime", "GB/s", "GFLOPs")
_WRAP_AFTER = 98


def _columns(profiler: Profiler) -> tuple[str, ...]:
    return (
        *("Problem", "Provider", "OperationKind", "Operation", "Disposition", "Status"),
        *profiler.arguments,
        *("Bytes", "Flops", "Flops/Byte", "Runtime", "GB/s", "GFLOPs"),
    )


def report_block(run: Run, verifies: bool) -> str:
    disposition = run.disposition.replace("_", " ").capitalize()
    lines = [
        "=============================",
        f"  Problem ID: {run.problem_id}",
        "",
        f"        Provider: {run.operation.profiler.provider}",
        "   OperationKind: gemm",
        f"       Operation: {run.operation.name}",
        "",
        f"          Status: {'Success' if run.runtime_ms else 'Error: not supported'}",
        f"    Verification: {'ON' if verifies else 'OFF'}",
        f"     Disposition: {disposition}",
        "",
    ]
    if run.disposition in ("passed", "incorrect"):
        lines += [
            f"  reference_host: {disposition}",
            *(f"{name:>16}: Not run" for name in run.operation.profiler.verifiers),
            "",
        ]
    lines += [
        f"       Arguments: {_wrapped(run.arguments)}",
        "",
        f"           Bytes: {run.bytes}  bytes",
        f"           FLOPs: {run.flops}  flops",
        f"           FLOPs/Byte: {run.flops // run.bytes}",
        "",
    ]
    if not run.runtime_ms:
        return "\n".join([*lines, f"          Reason: {run.remark}", ""])
    return "\n".join(
        [
            *lines,
            f"         Runtime: {_text(run.runtime_ms)}  ms",
            f"          Memory: {_text(run.gib_per_s)} GiB/s",
            "",
            f"            Math: {_text(run.gflops)} GFLOP/s",
            "",
            f"       Simulated: {run.remark}",
            "",
        ]
    )


def csv_columns(tags: Mapping[str, str], profiler: Profiler) -> list[str]:
    if taken := [name for name in tags if name.lower() in map(str.lower, _columns(profiler))]:
        raise SimgemmError(f"--tags names the column {taken[0]}, which the report has already.")
    return [*tags, *_columns(profiler)]


def earlier_rows(path: Path, columns: Sequence[str], profiler: Profiler) -> list[dict[str, Any]]:
    """The rows that `--append` keeps."""
    if not path.is_file() or not path.stat().st_size:
        return []
    own, provider = _columns(profiler), profiler.provider
    table = read_table(path, known=list(own))
    if len(table.columns) != len(columns) or not all(name in table for name in columns):
        raise SimgemmError(f"Cannot append to {path}: it has other columns or tags. Choose another --output.")
    for row in table.rows:
        if row.text("Provider") != provider:
            raise SimgemmError(
                f"Cannot append to {path}: the Provider {row.where} is not {provider}, and simulated rows "
                "must not mix with measured ones. Choose another --output."
            )
    return [
        {name: row.value(name, name not in _REALS) if name in own else row.text(name) for name in columns}
        for row in table.rows
    ]


def write_csv(
    path: Path, earlier: list[dict[str, Any]], runs: Sequence[Run], tags: Mapping[str, str], force: bool
) -> None:
    columns, rows = (
        csv_columns(tags, runs[0].operation.profiler),
        [*earlier, *({**tags, **_csv_row(run)} for run in runs)],
    )
    # Appending keeps every row, however the file was saved.
    write_table(path, columns, rows, ReportFile(columns), force or bool(earlier))


def write_junit(path: Path, runs: Sequence[Run], force: bool) -> None:
    suite = ElementTree.Element(
        "testsuite", name=f"gemm, {runs[0].operation.profiler.provider}", tests=str(len(runs))
    )
    for run in runs:
        name, seconds = f"{run.operation.name}_{run.problem_id}", _text((run.runtime_ms or 0) / 1000)
        case = ElementTree.SubElement(suite, "testcase", name=name, status=run.disposition, time=seconds)
        if run.disposition == "incorrect":
            ElementTree.SubElement(case, "failure", message="The values differ from the reference.")
        elif not run.runtime_ms:
            ElementTree.SubElement(case, "skipped", message=run.remark)
    with writing.replacing(path, writing.JUNIT, force) as draft:
        ElementTree.ElementTree(suite).write(draft, encoding="utf-8", xml_declaration=True)


def _csv_row(run: Run) -> dict[str, str]:
    status = "success" if run.runtime_ms else "error_not_supported"
    cells = (
        *(
            run.problem_id,
            run.operation.profiler.provider,
            "gemm",
            run.operation.name,
            run.disposition,
            status,
        ),
        *run.arguments.values(),
        *(run.bytes, run.flops, run.flops // run.bytes, run.runtime_ms or 0, run.gib_per_s, run.gflops),
    )
    return dict(zip(_columns(run.operation.profiler), map(_text, cells), strict=True))


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _wrapped(arguments: Mapping[str, Any]) -> str:
    lines = [""]
    for name, value in arguments.items():
        if len(lines[-1]) > _WRAP_AFTER:
            lines.append("")
        lines[-1] += f"--{name}={_text(value)} "
    return " \\\n                  ".join(lines).rstrip()
