"""What every what-if question gives back: a table to print, plain data for JSON, and rows for a CSV."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from simgemm.explore.report_files import ReportFile
from simgemm.operators import OPERATORS
from simgemm.support import files, writing
from simgemm.support.tables import write_table


class Report(ABC):
    inputs: Sequence[Path] = ()
    """The tables that it was made from."""

    @abstractmethod
    def __str__(self) -> str:
        """The table that the command prints."""

    @abstractmethod
    def to_data(self) -> Any:
        """What the command prints with `--json`, as lists and dicts."""

    @abstractmethod
    def rows(self) -> Iterable[dict[str, Any]]:
        """The CSV's rows, which `pandas.DataFrame` also takes."""

    def to_csv(self, path: str | Path, *, force: bool = False) -> None:
        output = files.as_path(path)
        columns = dict.fromkeys(name for row in self.rows() for name in row)
        writing.check_outputs([(output, ReportFile(columns))], self.inputs, force)
        write_table(output, list(columns), self.rows(), ReportFile(columns), force)

    def __repr__(self) -> str:
        return str(self)


def flat_case(case: Mapping[str, Any]) -> dict[str, Any]:
    """A case's values as columns, with one for each changed number of the chip."""
    changes = {f"set.{key}": value for key, value in case.get("set", {}).items()}
    return {name: value for name, value in case.items() if name != "set"} | changes


def differing(cases: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names whose value is not the same in all of the cases."""
    cases = list(cases)
    names = dict.fromkeys(name for case in cases for name in case)
    return [name for name in names if any(case.get(name) != cases[0].get(name) for case in cases)]


def headline(case: Mapping[str, Any]) -> str:
    if (op := case.get("op", "gemm")) != "gemm":
        problem = OPERATORS[op].model_validate({name: case[name] for name in OPERATORS[op].model_fields})
        return f"{case['kernel']} on {case['arch']}: {problem.size_text}, {case['dtype']}"
    batch = f"{case['batch']} x " if case["batch"] > 1 else ""
    return (
        f"{case['kernel']} on {case['arch']}: {batch}{case['m']} x {case['n']} x {case['k']} {case['dtype']}"
    )


def gain_percent(before_us: float, after_us: float) -> float:
    """How much of the time is saved."""
    return 100 * (1 - after_us / before_us)


def percent_text(percent: float | None) -> str:
    return "" if percent is None else f"{round(percent, 1) + 0:+.1f}%"


def input_files(values: Sequence[Any]) -> list[Path]:
    """The paths among these values, each of which may be a list or an assignment."""
    words = (word for value in values for word in re.split(r"""[=,'"\[\]]""", str(value)))
    paths = (Path(word.strip()) for word in (*words, *map(str, values)))
    return [path for path in paths if path.suffix or os.path.isfile(path)]
