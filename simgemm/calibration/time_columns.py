"""The column of measured times, in whatever unit its name gives."""

import re
from typing import NamedTuple

from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import slips_for, words_of
from simgemm.support.tables import Row, Table

_US_IN = {
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), 1e-3),
    **dict.fromkeys(("us", "\u03bcs", "usec", "microseconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1e3),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1e6),
}
_TIME = "time|runtime|duration|latency|elapsed|measured"
# `times` is a plural, so a lone s must stand apart.
_NAME = re.compile(
    rf"(?:(?:kernel|gpu|device|measured|elapsed|mean|avg|median) ?)?(?:{_TIME})(?: in)?(?: |(?!s$))"
    rf"({'|'.join(_US_IN)})"
)


class TimeColumn(NamedTuple):
    name: str
    us_per_unit: float

    def time_us(self, row: Row) -> float | None:
        time = row.number(self.name)
        if time is not None and time <= 0:
            raise SimgemmError(f"{self.name} = {time:g} ({row.where}) must be greater than 0.")
        return None if time is None else float(f"{time * self.us_per_unit:.15g}")


def time_column(table: Table) -> TimeColumn | None:
    """`time_us` if there is one. Refuses a column of times that names no unit."""
    if "time_us" in table:
        return TimeColumn("time_us", 1.0)
    spelt = {column: " ".join(words_of(column)) for column in table.columns}
    found = [
        TimeColumn(column, _US_IN[match[1]])
        for column, words in spelt.items()
        if (match := _NAME.fullmatch(words))
    ]
    if len(found) > 1:
        raise SimgemmError(
            f"{table.path} has several columns of times: {', '.join(each.name for each in found)}. "
            f"Keep one, and rename the others, say to 'my_{found[-1].name}'."
        )
    for column, words in () if found else spelt.items():
        if re.fullmatch(_TIME, words) or slips_for(column, ["time_us"]):
            raise SimgemmError(
                f"The column {column!r} (in {table.path}) is unknown. If it holds the times, name it by "
                "their unit: time_ns, time_us, time_ms or time_s."
            )
    return found[0] if found else None
