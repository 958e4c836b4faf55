"""The text of a calibrated arch file, and telling an earlier one from an arch that a user wrote."""

import json
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simgemm.arch import Arch
from simgemm.arch.schema import FORMAT_VERSION
from simgemm.calibration.figures import ScoredRow, figures_of
from simgemm.calibration.fitted_values import Estimate
from simgemm.calibration.holding_out import SHAPES_SOURCE
from simgemm.support import files
from simgemm.support.errors import SimgemmError


@dataclass(frozen=True)
class FittedArch:
    """The kind of a calibrated arch, as `writing` takes it: only an earlier fit of that arch gives way."""

    base_name: str | None = None
    """None before it is known, which lets a fit of any arch pass."""
    changes: Collection[str] = ()

    def __call__(self, path: Path) -> str | None:
        try:
            table = files.read_toml(path)
            lines = files.read_text(path, files.MAX_TOML_BYTES).partition("\n[")[0].splitlines()
            entries = dict(line.split(" = ", 1) for line in lines if line)
            is_fit = SHAPES_SOURCE in table["sources"] and ", fitted to " in table["description"]
        except (SimgemmError, ValueError, KeyError, TypeError):
            is_fit = False
        if not is_fit or _is_annotated(path):
            return "it is not an arch as `calibrate` wrote it"
        if self.base_name is None:
            return None
        if table.get("extends") != _as_extended(self.base_name, path):
            return f"it is a fit of another arch, {table.get('extends')}"
        written = {"format_version", "extends", "description", "simple_tile_side", *map(_key, self.changes)}
        own = [key for key, text in entries.items() if key not in written and 'mark = "fitted"' not in text]
        return f"its {own[0]} would be lost" if own else None


def arch_text(
    path: Path,
    base_name: str,
    base: Arch,
    estimates: Mapping[str, Estimate],
    shapes: Iterable[str],
    scored: Sequence[ScoredRow],
) -> str:
    data = ", ".join(dict.fromkeys(row.measured.path.name for row in scored))
    entries: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "extends": _as_extended(base_name, path),
        "description": f"{base.name}, fitted to {data}",
        **base.changes,
    }
    # It is never inherited, and the rows that name no tile were fitted with it.
    if base.simple_tile_side:
        entries["simple_tile_side"] = base.simple_tile_side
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
    for key in dict.fromkeys(row.predicted.accuracy_key for row in scored):
        rows = [row for row in scored if row.predicted.accuracy_key == key and row.measured.time_us]
        if rows and not rows[0].predicted.case["kernel"].endswith(".py"):
            tables[f"accuracy.{key}"] = _accuracy(rows, base)
    return "\n".join(
        "".join([f"[{name}]\n" if name else "", *(f"{_key(key)} = {_value(table[key])}\n" for key in table)])
        for name, table in tables.items()
    )


def _is_annotated(path: Path) -> bool:
    """Whether it has a comment, a table or a source that no fit writes."""
    text = files.read_text(path, files.MAX_TOML_BYTES)
    bare = re.sub(r'"(?:[^"\\]|\\.)*"', '""', text)
    has_own_table = re.search(r"^\s*\[(?!sources\]|accuracy\.)", bare, re.MULTILINE)
    return "#" in bare or bool(has_own_table) or len(tomllib.loads(text)["sources"]) > 1


def _as_extended(base_name: str, path: Path) -> str:
    if base_name.lower().endswith(".toml"):
        return Path(os.path.relpath(base_name, path.resolve().parent)).as_posix()
    return base_name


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
        "dtypes": sorted({row.predicted.case["dtype"] for row in rows}),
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
