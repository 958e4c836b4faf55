"""What the readers of vendors' files share."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, ClassVar

from simgemm.arch import load_arch, with_changes
from simgemm.calibration.case_tables import own_values
from simgemm.cases.case import Layer
from simgemm.cases.names import set_key
from simgemm.numerics.formats import format_named
from simgemm.support.errors import SimgemmError
from simgemm.support.tables import Row, Table, cell_text
from simgemm.views.text import counted

Record = dict[str, Any]

FOREIGN_COUNTERS = "only the time is used, as the counters cover a time that cannot be the task's"
_TIMER_SLACK = 1.1


class LeftOutError(Exception):
    """A sound row that the model has nothing to say about. The message follows "left out 3 rows"."""


class Reader(ABC):
    title: ClassVar[str]
    signature: ClassVar[tuple[str, ...]]
    """Columns that every such file has."""

    def __init__(self, table: Table, flags: Layer) -> None:
        self.table, self.flags, self.given = table, flags, own_values(flags)
        if "arch" not in self.given:
            raise SimgemmError(f"{table.path} is {self.title}, which does not name its chip. Give --arch.")
        changes = {key: value for name, value in self.given.items() if (key := set_key(name))}
        self.arch = with_changes(load_arch(self.given["arch"], flags.where), changes, f"set {flags.where}")
        self.remarks: Counter[str] = Counter()
        """What was assumed, each to follow "in 3 rows"."""

    @abstractmethod
    def record(self, row: Row) -> Record:
        """The row by the columns of a measurement file."""

    def rows(self) -> list[Row]:
        return self.table.rows

    def converted(self) -> tuple[Table, list[str]]:
        records: list[tuple[Row, Record, str]] = []
        left_out: Counter[str] = Counter()
        for row in self.rows():
            try:
                if row.fault:
                    raise SimgemmError(row.fault)
                records.append((row, self.record(row), ""))
            except LeftOutError as reason:
                left_out[str(reason)] += 1
            except SimgemmError as error:
                records.append((row, {}, row.placed(str(error))))
        names = [name for _, record, _ in records for name in record]
        table = Table(self.table.path, list(dict.fromkeys(["m", "n", "k", "time_us", *names])))
        for row, record, fault in records:
            cells = tuple(cell_text(record.get(name)) for name in table.columns)
            table.rows.append(Row(table, row.line, cells, fault))
        notes = [f"left out {counted(count, 'row')} {reason}." for reason, count in left_out.items()]
        notes += [f"in {counted(count, 'row')}, {remark}." for remark, count in self.remarks.items()]
        if not records:
            notes = notes or ["it has no rows."]
            raise SimgemmError(" ".join([f"{table.path} is {self.title} with no GEMM to use:", *notes]))
        return table, notes


def fits_task(core_us: float, task_us: float) -> bool:
    """Whether counters that cover this much of a core's time can be those of the task."""
    return 0 < core_us <= _TIMER_SLACK * task_us


def type_name(text: str) -> str:
    try:
        return format_named(text).name
    except SimgemmError:
        raise LeftOutError(f"of the type {text}, which is not modelled") from None


def tensor(row: Row, column: str) -> tuple[str, str]:
    """The type and the layout in a cell such as f16:row."""
    dtype, colon, layout = row.text(column).partition(":")
    if not (dtype and colon and layout):
        raise SimgemmError(f"{column} = {row.text(column)!r} ({row.where}) must be such as f16:row.")
    return dtype, layout
