"""A table whose rows are cases: which columns are case values, and what the flags replace."""

import difflib
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from simgemm.arch.schema import Arch, Level, Pipe
from simgemm.calibration.lookalikes import stands_for
from simgemm.calibration.row_operators import missing_size, names_foreign_to, operator_of
from simgemm.calibration.tunable_op import is_tunable_op, tunable_op_table
from simgemm.cases.case import Layer, named_operator, read_request
from simgemm.cases.names import TRIPLES, all_spellings, expand, list_names, set_key, spellings
from simgemm.kernels import kernel_from_file, kernel_named, kernel_names
from simgemm.kernels.shared.kernel import AnyKernel, Kernel
from simgemm.operators import OPERATORS, VALUE_NAMES
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.files import as_path, read_text
from simgemm.support.spelling import respelt, slips_for, squeeze
from simgemm.support.tables import (
    MAX_TABLE_BYTES,
    MAX_TABLE_ROWS,
    Row,
    Table,
    cell_text,
    column_key,
    parse_table,
)

NO_FLAGS = Layer({}, "on the command line")

_SETTINGS = ("arch", "kernel", "dtype")
# Likely names of a user's own columns, though they are close to a case value or are a vendor's.
_ORDINARY_WORDS = frozenset(
    {
        "time",
        "title",
        "file",
        "patch",
        "match",
        "march",
        "meta",
        "best",
        "device",
        "deviceid",
        "optype",
        "type",
        "layout",
    }
)


class CaseTable:
    """`flags` hold for every row, in place of its cells. Near misses of `expected` are refused too."""

    def __init__(self, table: Table, flags: Layer = NO_FLAGS, expected: Iterable[str] = ()) -> None:
        self.table, self.flags = table, flags
        self._own_kernel = own = _own_kernel(flags)
        every = _known_names(flags, own)
        self._settings = {every.get(column_key(column), ""): column for column in table.columns}
        self.ops = {self.op_of(row) for row in table.rows} or {self.op_of(None)}
        # A column that belongs only to other operators passes through.
        self._foreign = {
            op: names_foreign_to(op) - set(spellings(own).values() if own else ()) for op in self.ops
        }
        foreign = frozenset.intersection(*self._foreign.values())
        known = {spelt: name for spelt, name in every.items() if name not in foreign}
        self.own_names = {
            column: name for column in table.columns if (name := _own_name(column_key(column), column, known))
        }
        """The case value that each case column gives."""
        self.other_columns = [column for column in table.columns if column not in self.own_names]
        absent = {column_key(name): name for name in expected if name not in table}
        for column in self.other_columns:
            _refuse_near_miss(column, {**known, **absent}, table.path)
        self.flag_values: dict[str, Any] = {}
        for key, value in flags.items():
            if not (name := _own_name(squeeze(key), key, every)):
                raise unknown("name", key.replace("-", "_"), all_spellings().values(), flags.where)
            self.flag_values.update(expand(name, value, flags.where))
        _check_flags(self.flag_values, flags, min(self.ops))
        # A row of `measure` was timed as its case values say, whatever else it carries.
        for column in () if "run_key" in table else self.other_columns:
            self._refuse_lookalike(column, known)

    @classmethod
    def read(cls, path: Path, flags: Layer = NO_FLAGS) -> "CaseTable":
        """A table that is to be written back with a `problem` column, so one of the user's own is renamed."""
        table = read_cases(path, header_names())
        if "predicted_us" not in table and "run_key" not in table:
            table.rename("problem", "input_problem")
        return cls(table, flags)

    def op_of(self, row: Row | None) -> str:
        def setting(name: str) -> Any:
            column = self._settings.get(name)
            return self.flags.get(name) or (row.text(column) if row and column else None)

        return operator_of(setting("op"), self._own_kernel or setting("kernel"))

    def require(self, *names: str) -> None:
        """Refuse a table that has no rows, or gives one of these values, or a size, for none of them."""
        path, given = self.table.path, {*self.own_names.values(), *self.flag_values}
        sizes = [missing_size(op, given) for op in sorted(self.ops)]
        for name in (*names, *(sizes[:1] if all(sizes) else ())):
            if name not in given:
                # A misspelt op would have had other sizes.
                named_operator([self.layer(row) for row in self.table.rows[:1] if "op" in given])
                fitting = [op for op in OPERATORS if not missing_size(op, self._settings)]
                other = (
                    f" For op = {fitting[-1]}, give --op {fitting[-1]}."
                    if fitting and name not in names
                    else ""
                )
                raise SimgemmError(
                    f"{path} has no column {name}. Add one, or give --{name} for all rows.{other}"
                )
        if not self.table.rows:
            raise SimgemmError(f"{path} has a header but no rows.")
        # Another operator's sizes depend on each other, so no stand-ins would do for them.
        if "arch" in names and self.ops == {"gemm"}:
            self._refuse_flags_that_suit_no_row()

    def layer(self, row: Row) -> Layer:
        """The row's own case values."""
        foreign = self._foreign[self.op_of(row)] if len(self.ops) > 1 else ()
        values = {
            name if set_key(name) else column.lstrip("# "): value
            for column, name in self.own_names.items()
            if name not in foreign
            if (value := _cell_value(row, column, name))
        }
        return Layer(values, row.where, folder=self.table.path.parent)

    def cells(self, row: Row, numeric: Iterable[str] = ()) -> dict[str, str]:
        """The row as it is to be written back: its numbers spelt plainly, and the flags in their columns."""
        cells = row.as_dict()
        for column in cells:
            name = self.own_names.get(column)
            has_decimal_commas = self.table.delimiter != "," and "," in cells[column]
            if name not in list_names() and (name or has_decimal_commas or column_key(column) in numeric):
                whole = name is not None and _is_whole(name)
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

    def named_files(self) -> list[Path]:
        """The arch and kernel files that the rows and flags name, which no output may replace."""
        names = {row.text("arch") for row in self.table.rows}
        own = [self.table.path.parent / name for name in names if name.lower().endswith(".toml")]
        return [*own, *files_named_by(self.flags)]

    def _refuse_lookalike(self, column: str, known: Mapping[str, str]) -> None:
        """Reading it would be a guess: `batch_size` may be a network's, and already part of m."""
        rows = [row for row in self.table.rows if row.text(column) and not row.fault]
        name = stands_for(column, {row.text(column) for row in rows}, known)
        if (
            name is None
            or name in ("arch", "m", "n", "k")
            or all(name in each for each in self._foreign.values())
        ):
            return
        parts = set(TRIPLES.get(name, (name,)))
        givers = [own for own, each in self.own_names.items() if parts & set(TRIPLES.get(each, (each,)))]
        lacking = next((row for row in rows if not any(map(row.text, givers))), None)
        if lacking and not parts & self.flag_values.keys():
            raise SimgemmError(
                f"The column {column!r} seems to stand for {name}, which the row {lacking.where} leaves out. "
                f"To use it, give it as the column {name!r}. To pass it through, rename it to 'my_{column}'."
            )

    def _refuse_flags_that_suit_no_row(self) -> None:
        """A mistake in a flag is one mistake, and not one for each row."""
        of_flags = Layer(self.flag_values, self.flags.where, self.flags.may_run_code)
        settings = [column for column, name in self.own_names.items() if name in _SETTINGS]
        kinds = {tuple(map(row.text, settings)) for row in self.table.rows} if self.flag_values else set()
        errors = []
        for cells in sorted(kinds):
            values = dict.fromkeys("mnk", 1) | dict(zip(settings, cells, strict=True))
            own = Layer(values, f"in {self.table.path}", folder=self.table.path.parent)
            try:
                read_request(own, of_flags).check_support()
                return
            except SimgemmError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def notes(self) -> list[str]:
        """What a user should know about how the columns were read."""
        replaced = [
            column
            for column, name in self.own_names.items()
            if any(part in self.flag_values for part in TRIPLES.get(name, (name,)))
        ]
        lists = {"Passed through, not case values": self.other_columns, "Replaced by flags": replaced}
        return [f"{title}: {', '.join(columns)}." for title, columns in lists.items() if columns]


def read_cases(path: Path, known: Iterable[str]) -> Table:
    """A table with a header, or a file of TunableOp, which has none."""
    text = read_text(path, MAX_TABLE_BYTES)
    if is_tunable_op(text):
        return tunable_op_table(path, text)
    return parse_table(path, text, known, MAX_TABLE_ROWS)


def files_named_by(flags: Layer) -> list[Path]:
    names = [str(flags.get(name)) for name in ("arch", "kernel")]
    return [as_path(name) for name in names if name.lower().endswith((".toml", ".py"))]


def header_names() -> list[str]:
    return ["m", "n", "k", "time_us", *all_spellings()]


def own_values(*layers: Layer) -> dict[str, Any]:
    """The layers' values by their own names, unchecked."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            values.update(expand(_shipped_name(key), value, layer.where))
    return values


def after_prefix(column: str) -> str:
    """The key in `set.KEY` or `busy.PIPE`. An arch's own names may have capitals, but a prefix has none."""
    prefix, _, key = column.partition(".")
    key = "_".join(key.split())
    return key if prefix.islower() else key.lower()


def is_tiling(name: str) -> bool:
    """Whether a case value is a choice of the kernel, and not part of the problem or the chip."""
    return name in ("split_k", "split_kv") or not (
        name in ("arch", "kernel") or name in VALUE_NAMES or set_key(name)
    )


def _check_flags(values: Mapping[str, Any], flags: Layer, op: str) -> None:
    """Refuse now, as far as it can be told without a row, what would be wrong with every row."""
    named_operator([flags])
    sizes = Layer({"arch": "toy", "m": 1, "n": 1, "k": 1}, "a stand-in")
    checked = {
        name: value
        for name, value in values.items()
        if name == "arch"
        or (set_key(name) and "arch" in values)
        or (
            op == "gemm"
            and name != "op"
            and name in Problem.model_fields
            and ("dtype" in values or "dtype" not in name)
        )
    }
    read_request(sizes, Layer({**checked, "kernel": "simple"}, flags.where))


def _cell_value(row: Row, column: str, name: str) -> str:
    """In a list, `1 128` is two numbers, and not one with its thousands set apart."""
    return row.text(column) if name in list_names() and not row.fault else row.value(column, _is_whole(name))


def _is_whole(name: str) -> bool:
    return name not in ("alpha", "beta", "softmax_scale") and not name.startswith("set.")


def _text(value: Any) -> str:
    if isinstance(value, Arch):
        return value.name
    return cell_text(value) if isinstance(value, bool) else str(value)


def _own_name(squeezed: str, spelt: str, known: Mapping[str, str]) -> str | None:
    return f"set.{after_prefix(spelt)}" if set_key(spelt) else known.get(squeezed)


@lru_cache(maxsize=4096)
def _shipped_name(key: str) -> str:
    return _own_name(squeeze(key), key, all_spellings()) or key


def _own_kernel(flags: Layer) -> type[AnyKernel] | None:
    """The user's own, if the flags name one."""
    kernel = flags.get("kernel")
    if str(kernel).endswith(".py") and flags.may_run_code:
        return kernel_from_file(as_path(kernel))
    return kernel if isinstance(kernel, type) and issubclass(kernel, Kernel) else None


def _known_names(flags: Layer, own: type[AnyKernel] | None) -> Mapping[str, str]:
    if own:
        return _shipped_names() | spellings(own)
    if (kernel := flags.get("kernel")) is not None:
        kernel_named(respelt(str(kernel), kernel_names()), flags.where)
    return _shipped_names()


@cache
def _shipped_names() -> dict[str, str]:
    """A vendor's name that a kernel refuses counts too, so that the row is told why."""
    refused = {squeeze(name): name for kernel in kernel_names() for name in kernel_named(kernel).refusals}
    return {key: name for key, name in refused.items() if key not in _ORDINARY_WORDS} | all_spellings()


def _refuse_near_miss(column: str, known: Mapping[str, str], path: Path) -> None:
    key = column_key(column)
    meant = None
    if key not in _ORDINARY_WORDS and (close := slips_for(key, known)):
        meant = known[difflib.get_close_matches(key, close, 1, 0)[0]]
    for number in (*Arch.model_fields, *Pipe.model_fields, *Level.model_fields):
        if key == f"set{squeeze(number)}" and number != "name":
            meant = f"set.{number}"
    if meant:
        raise SimgemmError(
            f"The column {column!r} (in {path}) is unknown. Did you mean {meant!r}? "
            f"To pass it through, rename it, say to 'my_{column}'."
        )
