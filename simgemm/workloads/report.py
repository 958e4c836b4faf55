"""The times of a workload's launches, and their totals."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgemm.explore.report import Report, flat_case
from simgemm.views.text import terminal_columns, wrap
from simgemm.workloads import plots, text
from simgemm.workloads.profiler_trace import Unknown
from simgemm.workloads.records import Run, TimedOp, Total

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LISTED_STEPS = 4


@dataclass(frozen=True, repr=False)
class Workload(Report):
    runs: list[Run]
    left_out: str
    warnings: list[str]
    matrix_parameters: int | None = None
    """Of a config's whole model."""
    title: str = ""
    trust: str = ""
    not_understood: list[Unknown] | None = None
    inputs: Sequence[Path] = field(default=(), kw_only=True, compare=False)

    @cached_property
    def ops(self) -> list[TimedOp]:
        return [op for run in self.runs for op in run.ops]

    @cached_property
    def gemms(self) -> list[TimedOp]:
        return [op for op in self.ops if op.kind == "gemm"]

    @cached_property
    def totals(self) -> list[Total]:
        """One for each step and each chip."""
        return [run.total for run in self.runs]

    @property
    def total_us(self) -> float | None:
        """The total, if there is just one."""
        return self.totals[0].time_us if len(self.totals) == 1 else None

    @property
    def notes(self) -> list[str]:
        """What ran in another way than was asked, for want of a kernel."""
        return list(dict.fromkeys(note for run in self.runs for note in run.notes))

    def to_data(self) -> dict[str, Any]:
        ops = list(map(asdict, self.ops))
        data = {
            "ops": ops,
            "gemms": [op for op in ops if op["kind"] == "gemm"],
            "total_us": self.total_us,
            "totals": list(map(asdict, self.totals)),
            "left_out": self.left_out,
            "warnings": self.warnings,
            "notes": self.notes,
        }
        if self.matrix_parameters is not None:
            return data | {"matrix_parameters": self.matrix_parameters, "trust": self.trust}
        if self.not_understood is not None:
            return data | {"not_understood": list(map(asdict, self.not_understood))}
        return data

    def rows(self) -> Iterator[dict[str, Any]]:
        for op in self.ops:
            row = {name: getattr(op, name) for name in ("name", "m", "n", "k", "batch", "count")}
            extras = {name: getattr(op, name) for name in ("tokens", "context", "sequences", "recorded_us")}
            row |= {name: value for name, value in extras.items() if value is not None}
            row |= {"kind": op.kind, "chip": op.chip, "predicted_us": op.time_us, "limiter": op.limiter}
            yield row | {"padded": op.padded, "problem": op.problem} | flat_case(op.case or {})

    def plot(self) -> "Figure":
        """Where the time goes and, for several steps, throughput against latency."""
        return plots.draw(self.title, [(run.total.chip, run) for run in self.runs])

    def __str__(self) -> str:
        steps: dict[str, list[Run]] = {}
        for run in self.runs:
            steps.setdefault(text.step_text(run.total), []).append(run)
        blocks = []
        for step, runs in steps.items() if len(steps) <= _LISTED_STEPS else ():
            blocks.append("\n".join(", ".join(filter(None, [text.chip_text(run), step])) for run in runs))
            blocks.append(text.one_chip(runs[0]) if len(runs) == 1 else text.side_by_side(runs))
        if self.not_understood:
            blocks.append(text.not_understood(self.not_understood))
        if self.matrix_parameters is not None:
            answers = text.answers(self.totals[0]) if len(self.runs) == 1 else text.summary(self.totals)
            blocks += [self.title + "\n" + answers]
        notes = [*text.problems(self.runs, len(steps) > 1), *self.notes, *text.remarks(self.ops)]
        notes += [f"Left out: {self.left_out}.", *filter(None, [self.trust]), *text.trusts(self.ops)]
        lines = (line for note in dict.fromkeys(notes) for line in wrap(note, terminal_columns()))
        return "\n\n".join([*blocks, "\n".join(lines)])
