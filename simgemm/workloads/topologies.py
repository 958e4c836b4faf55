"""The GEMMs of a CSV: a SCALE-Sim GEMM or convolution topology, or a plain table of m, n and k."""

from pathlib import Path
from typing import NamedTuple

from simgemm.cases.names import set_key, spellings
from simgemm.kernels import kernel_named, kernel_names
from simgemm.operators.gemm import Problem
from simgemm.support import files
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div
from simgemm.support.spelling import squeeze
from simgemm.support.tables import MAX_TABLE_BYTES, Row, Table, column_key, parse_table
from simgemm.workloads.launches import Launch
from simgemm.workloads.scalesim import CONVOLUTION, as_plain_table

MAX_GEMMS = 100_000

_NAMES = ("name", "layer", "layer name")
_CONVOLUTION = CONVOLUTION[:5]
_BATCHES = ("batch", "batch size")
_FILTERS = ("num filter", "num filters")
_STRIDES = ("strides", "stride", "stride height")
_KNOWN = (*"mnk", *_NAMES, *_CONVOLUTION, *_FILTERS, *_STRIDES, "stride width", *_BATCHES, "count")


class Network(NamedTuple):
    launches: list[Launch]
    left_out: str
    warnings: list[str]


def read_topology(path: Path) -> Network:
    text, by_position = files.read_text(path, MAX_TABLE_BYTES), list[str]()
    if text.count("\n") <= MAX_GEMMS + 1:
        text, by_position = as_plain_table(text, [*_KNOWN, *Problem.model_fields.keys() - {"op"}])
    table = parse_table(path, text, _KNOWN, MAX_GEMMS)
    convolves = any(name in table for name in _CONVOLUTION)
    table.require(
        *((*_CONVOLUTION, _first_in(table, _FILTERS), _first_in(table, _STRIDES)) if convolves else "mnk")
    )
    if not 0 < len(table.rows) <= MAX_GEMMS:
        raise SimgemmError(f"{path} has {len(table.rows):,} rows; it needs 1 to {MAX_GEMMS:,}.")
    others = [name for name in table.columns if column_key(name) not in map(column_key, _KNOWN)]
    kernels = (kernel for kernel in map(kernel_named, kernel_names()) if "gemm" in kernel.ops)
    of_gemms = {spelling for kernel in kernels for spelling in spellings(kernel, Problem)} - {"op"}
    own = [name for name in others if set_key(name) or squeeze(name) in of_gemms]
    if "arch" in table:
        raise SimgemmError(f"{path} has a column arch. A workload runs whole on each chip: use --arch.")
    warnings = [_ignored(table, name) for name in others if name not in own]
    if by_position:
        warnings.append(f"As in SCALE-Sim, {path} is read by position for: {', '.join(by_position)}.")
    left_out = "everything but the GEMMs, and the time between launches"
    left_out += (
        "; a convolution is its im2col GEMM, without the time to build that matrix" if convolves else ""
    )
    rows = table.rows
    if len(rows) > 1 and rows[-1].text(_first_in(table, _NAMES)).lower().rstrip("s:") in ("total", "sum"):
        warnings.append(f"The row of totals {rows[-1].where} is ignored.")
        rows = rows[:-1]
    return Network([_gemm(row, convolves, own) for row in rows], left_out, warnings)


def _first_in(table: Table, names: tuple[str, ...]) -> str:
    return next((name for name in names if name in table), names[0])


def _ignored(table: Table, column: str) -> str:
    if "sparsity" in column.lower():
        return f"The column {column} of {table.path} is ignored: every GEMM is timed as dense."
    hint = str(unknown("column", column.lower(), [*_KNOWN, *Problem.model_fields])).partition(" Accepted")[0]
    return f"The column {column} of {table.path} is ignored.{hint.partition('.')[2] if '?' in hint else ''}"


def _gemm(row: Row, convolves: bool, own: list[str]) -> Launch:
    name = row.text(_first_in(row.table, _NAMES)) or f"line {row.line}"
    try:
        batch, count = _size(row, _first_in(row.table, _BATCHES), 1), _size(row, "count", 1)
        if convolves:
            m, n, k, groups = _im2col(row, name)
            m, batch = m * batch, groups
        else:
            m, n, k = (_size(row, axis) for axis in "mnk")
        values = {column: text for column in own if (text := row.value(column))}
        sizes = {"m": m, "n": n, "k": k, "batch": batch}
        return Launch(name, "gemm", values | sizes, count=count, where=row.where)
    except SimgemmError as error:
        return Launch(name, "gemm", {}, where=row.where, problem=str(error))


def _im2col(row: Row, name: str) -> tuple[int, int, int, int]:
    """m, n, k and the batch. As in SCALE-Sim, the input includes its padding and a partial window counts."""
    height, width, filter_height, filter_width, channels = (_size(row, column) for column in _CONVOLUTION)
    filters, stride = (_size(row, _first_in(row.table, names)) for names in (_FILTERS, _STRIDES))
    if filter_height > height or filter_width > width:
        raise SimgemmError(
            f"The {filter_height} x {filter_width} filter ({row.where}) is larger than its "
            f"{height} x {width} input."
        )
    rows = ceil_div(height - filter_height, stride) + 1
    columns = ceil_div(width - filter_width, _size(row, "stride width", stride)) + 1
    window = filter_height * filter_width
    # SCALE-Sim takes a layer with DP in its name as depthwise: each channel is convolved alone.
    return (rows * columns, filters, *((window, channels) if "DP" in name else (window * channels, 1)))


def _size(row: Row, column: str, default: int | None = None) -> int:
    size = row.integer(column)
    size = default if size is None else size
    if size is None or size < 1:
        raise SimgemmError(
            f"{column} = {row.text(column)!r} ({row.where}) must be a whole number, at least 1."
        )
    return size
