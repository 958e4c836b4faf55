"""The files of PyTorch's TunableOp, tuned or untuned, as a table of cases.

A line is an operator's signature, its parameters' signature and, once tuned, a solution and its
milliseconds. The signatures are in the terms of a column-major BLAS, which computes D's transpose: its
m, its first flag and its first pitch belong to B.
"""

import re
from pathlib import Path
from typing import Any

from simgemm.support.errors import SimgemmError
from simgemm.support.tables import MAX_TABLE_ROWS, Row, Table, cell_text

_TYPES = {
    "double": "f64",
    "float": "f32",
    "tf32": "tf32",
    "Half": "f16",
    "BFloat16": "bf16",
    "Float8_e4m3fn": "e4m3",
    "Float8_e5m2": "e5m2",
}
_TYPE = "|".join(_TYPES)
_FIRST_LINE = re.compile(r'(sep=.)?\s*"?(Validator"?[,;\t]|\w*Gemm\w*TunableOp_)')
_OPERATOR = re.compile(
    rf"(?P<kind>Gemm|GemmAndBias|GemmStridedBatched|ScaledGemm)TunableOp_(?P<dtype>{_TYPE})"
    rf"(?:_(?P<dtype_b>{_TYPE})_(?P<out_dtype>{_TYPE}))?_[NT]{{2}}"
)
_PARAMETERS = re.compile(
    r"(?P<b>[nt])(?P<a>[nt])_(?P<n>\d+)_(?P<m>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<pitches>\d+_\d+_\d+))?(?:_rw_(?P<rowwise>[01]))?(?:_bias_(?P<bias>\w+))?"
)
_LAYOUTS = {"n": "row", "t": "column"}


def is_tunable_op(text: str) -> bool:
    return bool(_FIRST_LINE.match(text))


def tunable_op_table(path: Path, text: str) -> Table:
    if text.count("\n") > MAX_TABLE_ROWS:
        raise SimgemmError(f"{path} has more than the limit of {MAX_TABLE_ROWS:,} rows. Split it.")
    records: list[tuple[int, dict[str, Any], str]] = []
    for number, line in enumerate(text.splitlines(), 1):
        cells = [cell.strip(' "') for cell in line.split(next(iter(re.findall("[,;\t]", line)), ","))]
        is_remark = line.startswith("#") or not (any(cells[1:]) or "TunableOp_" in line)
        if not is_remark and cells[0] != "Validator":
            try:
                records.append((number, _record(*(cells + [""] * 3)[:4]), ""))
            except SimgemmError as error:
                records.append((number, {}, f"The row in {path}, line {number} {error}."))
    if not records:
        raise SimgemmError(f"{path} is a file of PyTorch's TunableOp with no GEMM in it.")
    filled = (name for _, record, _ in records for name, value in record.items() if value is not None)
    table = Table(path, list(dict.fromkeys(["m", "n", "k", *filled])))
    for number, record, fault in records:
        table.rows.append(
            Row(table, number, tuple(cell_text(record.get(name)) for name in table.columns), fault)
        )
    return table


def _record(operator: str, parameters: str, solution: str, time_ms: str) -> dict[str, Any]:
    if not (op := _OPERATOR.fullmatch(operator)):
        raise SimgemmError(f"has the operator {operator!r}, whose kind or type is not modelled")
    if not (sizes := _PARAMETERS.fullmatch(parameters)):
        raise SimgemmError(f"has {parameters!r}, where TunableOp writes such as tn_64_32_16_ld_16_16_64")
    m, n, k = sizes.group("m", "n", "k")
    dense = f"{k if sizes['b'] == 't' else n}_{m if sizes['a'] == 't' else k}_{n}"
    record = {"m": m, "n": n, "k": k, "batch": sizes["batch"]}
    record |= {name: _TYPES.get(op[name]) for name in ("dtype", "dtype_b", "out_dtype")}
    record |= {"layout_a": _LAYOUTS[sizes["a"]], "layout_b": _LAYOUTS[sizes["b"]]}
    record["has_bias"] = op["kind"] == "GemmAndBias" or sizes["bias"] not in (None, "None")
    record |= {"scale_group_m": 1, "scale_group_n": 1} if sizes["rowwise"] == "1" else {}
    record["notes"] = None if sizes["pitches"] in (None, dense) else "a slice, modelled as if it were dense"
    return record | _tuned(solution, time_ms)


def _tuned(solution: str, time_ms: str) -> dict[str, Any]:
    # An untuned line may end in the BLAS's own description of the call.
    if not solution or solution.startswith(("{", "-")):
        return {}
    try:
        time_us = float(f"{float(time_ms.replace(',', '.')) * 1e3:.12g}")
    except ValueError:
        raise SimgemmError(f"has {time_ms!r} where its milliseconds should be") from None
    # It writes 0 for a solution that it did not time.
    timed = {"time_us": time_us or None, "time_kind": "tunableop", "tiling_known": False}
    return {"solution": solution, **timed}
