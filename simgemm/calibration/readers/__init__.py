"""Vendors' profiler files, turned into tables with the columns of simgemm's own measurement files."""

from pathlib import Path

from simgemm.calibration.case_tables import header_names
from simgemm.case import Layer
from simgemm.tables import Table, read_table


def read_any(path: Path, flags: Layer) -> tuple[Table, list[str]]:
    """The table of measurements in a file, and what a user should know about how it was read."""
    return read_table(path, header_names()), []
