"""The text of a calibrated arch file."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from simgemm.arch import Arch
from simgemm.arch.schema import FORMAT_VERSION
from simgemm.calibration.figures import ScoredRow, figures_of
from simgemm.calibration.fitted_values import Estimate
from simgemm.calibration.holding_out import SHAPES_SOURCE


def arch_text(
    path: Path,
    base_name: str,
    base: Arch,
    estimates: Mapping[str, Estimate],
    shapes: Iterable[str],
    scored: Sequence[ScoredRow],
) -> str:
    if base_name.lower().endswith(".toml"):
        base_name = Path(os.path.relpath(base_name, path.resolve().parent)).as_posix()
    data = ", ".join(dict.fromkeys(row.measured.path.name for row in scored))
    entries: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "extends": base_name,
        "description": f"{base.name}, fitted to {data}",
        **base.changes,
    }
    for key, estimate in estimates.items():
        if estimate.moved:
            source = "; ".join(filter(None, [f"{SHAPES_SOURCE} of {data}", estimate.remark]))
            entries[key] = {
                "value": estimate.value,
                "mark": "fitted",
                "source": source,
                "fit": estimate.bounds,
            }
    all_shapes = {*shapes, *base.sources.get(SHAPES_SOURCE, "").split()}
    tables = {"": entries, "sources": {SHAPES_SOURCE: " ".join(sorted(all_shapes))}}
    for kernel in dict.fromkeys(row.predicted.case["kernel"] for row in scored):
        rows = [row for row in scored if row.predicted.case["kernel"] == kernel and row.measured.time_us]
        if rows and not kernel.endswith(".py"):
            tables[f"accuracy.{kernel}"] = _accuracy(rows, base)
    return "\n".join(
        "".join([f"[{name}]\n" if name else "", *(f"{_key(key)} = {_value(table[key])}\n" for key in table)])
        for name, table in tables.items()
    )


def _accuracy(rows: Sequence[ScoredRow], base: Arch) -> dict[str, Any]:
    """Of the rows that say most: with a known tiling and not fitted, if there are any."""
    rows = [row for row in rows if row.measured.tiling_known] or rows
    rows = [row for row in rows if not row.fitted] or rows
    figures = figures_of(rows, {})
    notes = [f"{figures.shapes} shape{'s' * (figures.shapes > 1)}"]
    notes += [] if figures.tiling_known else ["real tilings unknown"]
    if (chips := {row.predicted.case["arch"] for row in rows}) != {base.name}:
        notes.append(f"measured on {' and '.join(sorted(chips))}")
    return {
        "mean_error_percent": round(figures.mean_error_percent or 0, 2),
        "rows": figures.rows,
        "fitted": figures.fitted,
        "note": ", ".join(notes),
    }


def _key(dotted: str) -> str:
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part, re.ASCII) else _value(part) for part in dotted.split(".")
    )


def _value(value: Any) -> str:
    """JSON spells strings, numbers, truth values and lists as TOML does."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_value(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
