"""A table whose rows are cases: which columns are case values, and what the flags replace."""

import difflib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from simgemm.arch import load_arch
from simgemm.arch.schema import Arch, Level, Pipe
from simgemm.case import Layer
from simgemm.case_names import TRIPLES, all_spellings, expand, set_key, spellings, squeeze
from simgemm.errors import SimgemmError, unknown
from simgemm.kernels import kernel_from_file, kernel_named, kernel_names
from simgemm.kernels.common.kernel import Kernel
from simgemm.problem import Problem
from simgemm.tables import Row, Table, cell_text, column_key, read_table

NO_FLAGS = Layer({}, "on the command line")

_ORDINARY_WORDS = frozenset({"time", "title", "file", "patch", "match", "march", "meta", "best", "state"})
_MAY_BE_FRACTIONS = ("alpha", "beta")


class CaseTable:
    """`flags` hold for every row, in place of its cells."""

    def __init__(self, table: Table, flags: Layer = NO_FLAGS) -> None:
        self.table, self.flags = table, flags
        known = _known_names(flags)
        self.own_names = {
            column: name for column in table.columns if (name := _own_name(column_key(column), column, known))
        }
        """The case value that each case column gives."""
        self.other_columns = [column for column in table.columns if column not in self.own_names]
        for column in self.other_columns:
            _refuse_near_miss(column, known, table.path)
        self.flag_values: dict[str, Any] = {}
        for key, value in flags.items():
            if not (name := _own_name(squeeze(key), key, known)):
                raise unknown("name", key.replace("-", "_"), all_spellings().values(), flags.where)
            self.flag_values.update(expand(name, value, flags.where))
        if "arch" in self.flag_values:
            load_arch(self.flag_values["arch"], flags.where)

    @classmethod
    def read(cls, path: Path, flags: Layer = NO_FLAGS) -> "CaseTable":
        return cls(read_table(path, ["m", "n", "k", "time_us", *all_spellings()]), flags)

    def require(self, *names: str) -> None:
        """Refuse a table that has no rows, or gives one of these values for none of them."""
        path = self.table.path
        for name in names:
            if name not in self.own_names.values() and name not in self.flag_values:
                raise SimgemmError(f"{path} has no column {name}. Add one, or give --{name} for all rows.")
        if not self.table.rows:
            raise SimgemmError(f"{path} has a header but no rows.")

    def layer(self, row: Row) -> Layer:
        """The row's own case values."""
        values = {
            column.lstrip("# "): value
            for column, name in self.own_names.items()
            if (value := row.value(column, whole=not (name in _MAY_BE_FRACTIONS or set_key(name))))
        }
        return Layer(values, row.where, folder=self.table.path.parent)

    def cells(self, row: Row, numeric: Iterable[str] = ()) -> dict[str, str]:
        """The row as it is to be written back: its numbers spelt plainly, and the flags in their columns."""
        cells = row.as_dict()
        for column in cells:
            name = self.own_names.get(column)
            has_decimal_commas = self.table.delimiter != "," and "," in cells[column]
            if name or has_decimal_commas or column_key(column) in numeric:
                whole = bool(name) and not (name in _MAY_BE_FRACTIONS or set_key(str(name)))
                try:
                    plain = row.value(column, whole)
                except SimgemmError:
                    continue
                cells[column] = plain if whole or "," in cells[column] else cells[column]
        self.put(cells, self.flag_values, add=False)
        return cells

    def put(self, cells: dict[str, str], values: Mapping[str, Any], add: bool = True) -> None:
        """Write values into the columns that stand for them, however those are spelt, or else add them."""
        left = {name: "" if value is None else _text(value) for name, value in values.items()}
        texts = dict(left)
        for column in self.table.columns:
            name = self.own_names.get(column, "")
            if name in TRIPLES and any(part in texts for part in TRIPLES[name]):
                old = (cells[column].lower().split("x") + [""] * 3)[:3]
                sizes = [texts.get(part, size) for part, size in zip(TRIPLES[name], old, strict=True)]
                cells[column] = "x".join(sizes) if all(sizes) else ""
                for part in TRIPLES[name] if all(sizes) else ():
                    left.pop(part, None)
            for key in [name] if name else [key for key in texts if column_key(key) == column_key(column)]:
                if key in texts:
                    cells[column] = texts[key]
                    left.pop(key, None)
        if add:
            cells.update(left)

    def notes(self) -> list[str]:
        """What a user should know about how the columns were read."""
        replaced = [
            column
            for column, name in self.own_names.items()
            if any(part in self.flag_values for part in TRIPLES.get(name, (name,)))
        ]
        lists = {"Passed through, not case values": self.other_columns, "Replaced by flags": replaced}
        return [f"{title}: {', '.join(columns)}." for title, columns in lists.items() if columns]


def own_values(*layers: Layer) -> dict[str, Any]:
    """The layers' values by their own names, unchecked."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            name = _own_name(squeeze(key), key, all_spellings()) or key
            values.update(expand(name, value, layer.where))
    return values


def is_tiling(name: str) -> bool:
    """Whether a case value is a choice of the kernel, and not part of the problem or the chip."""
    return name == "split_k" or not (
        name in ("arch", "kernel") or name in Problem.model_fields or set_key(name)
    )


def _text(value: Any) -> str:
    if isinstance(value, Arch):
        return value.name
    return cell_text(value) if isinstance(value, bool) else str(value)


def _own_name(squeezed: str, spelt: str, known: Mapping[str, str]) -> str | None:
    return f"set.{key}" if (key := set_key(spelt)) else known.get(squeezed)


def _known_names(flags: Layer) -> Mapping[str, str]:
    kernel = flags.get("kernel")
    if str(kernel).endswith(".py") and flags.may_run_code:
        kernel = kernel_from_file(Path(kernel))
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        return _shipped_names() | spellings(kernel)
    if kernel is not None:
        kernel_named(str(kernel).lower().replace("_", "-"), flags.where)
    return _shipped_names()


@cache
def _shipped_names() -> dict[str, str]:
    """A vendor's name that a kernel refuses counts too, so that the row is told why."""
    refused = {squeeze(name): name for kernel in kernel_names() for name in kernel_named(kernel).refusals}
    return refused | all_spellings()


def _refuse_near_miss(column: str, known: Mapping[str, str], path: Path) -> None:
    key = column_key(column)
    meant = None
    if len(key) > 3 and key not in _ORDINARY_WORDS:
        close = [name for name in known if len(name) > 3 and _is_one_slip_from(key, name)]
        meant = known[difflib.get_close_matches(key, close, 1, 0)[0]] if close else None
    for number in (*Arch.model_fields, *Pipe.model_fields, *Level.model_fields):
        if key == f"set{squeeze(number)}" and number != "name":
            meant = f"set.{number}"
    if meant:
        raise SimgemmError(
            f"The column {column!r} (in {path}) is not a case value. Did you mean {meant!r}? "
            f"To pass it through, rename it, say to 'my_{column}'."
        )


def _is_one_slip_from(typed: str, name: str) -> bool:
    """Whether one letter was added, dropped or changed, or two neighbours were swapped."""
    at = next((at for at, pair in enumerate(zip(typed, name, strict=False)) if pair[0] != pair[1]), None)
    if at is None:
        return abs(len(typed) - len(name)) == 1
    a, b = typed[at:], name[at:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a[1::-1] + a[2:] == b
