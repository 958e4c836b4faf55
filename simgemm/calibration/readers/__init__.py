"""Vendors' profiler files, turned into tables with the columns of simgemm's own measurement files."""

from pathlib import Path

from simgemm.calibration.case_tables import header_names, read_cases
from simgemm.calibration.readers.cutlass import CutlassReader
from simgemm.calibration.readers.msprof_pipes import PipeUtilizationReader
from simgemm.calibration.readers.msprof_tasks import TaskReader
from simgemm.calibration.readers.mstuner import TunerReader
from simgemm.cases.case import Layer
from simgemm.support.tables import Table

_READERS = (TunerReader, TaskReader, PipeUtilizationReader, CutlassReader)


def read_any(path: Path, flags: Layer) -> tuple[Table, list[str]]:
    """The table of measurements in a file, and what a user should know about how it was read."""
    table = read_cases(path, [*header_names(), *(name for reader in _READERS for name in reader.signature)])
    for reader in _READERS:
        if "time_us" not in table and all(name in table for name in reader.signature):
            return reader(table, flags).converted()
    return table, []
