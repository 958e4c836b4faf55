"""What a run gives back: its figures, and the ways to show and save them."""

import warnings
from pathlib import Path
from typing import Any

from simgemm.analysis.outcome import Outcome
from simgemm.support.files import as_path
from simgemm.views.notebook import notebook_html
from simgemm.views.page import write_page
from simgemm.views.perfetto import write_perfetto
from simgemm.views.selection import select
from simgemm.views.summary import summary
from simgemm.views.text_timeline import text_timeline


class Result(Outcome):
    def __repr__(self) -> str:
        return f"<Result: {self.case['kernel']} on {self.case['arch']}, {self.time_us:.4g} us>"

    def __str__(self) -> str:
        """The report that `simgemm run` prints."""
        return summary(self)

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def timeline(
        self, *, window_us: Any = None, cores: Any = None, width: int | None = None, time_unit: str = "us"
    ) -> str:
        """What `run --timeline` prints. All but `width` are as for `simgemm.plot`."""
        return text_timeline(self, select(window_us, cores, time_unit), width)

    def save_html(
        self, path: str | Path, *, window_us: Any = None, cores: Any = None, force: bool = False
    ) -> None:
        """Write the page of `run --html`."""
        write_page(self, as_path(path), select(window_us, cores), force)

    def save_trace(
        self, path: str | Path, *, window_us: Any = None, cores: Any = None, force: bool = False
    ) -> None:
        """Write the Perfetto trace of `run --trace`. Warns if it holds only part of the run."""
        for note in write_perfetto(self, as_path(path), select(window_us, cores), force):
            warnings.warn(note, stacklevel=2)
