"""The times of a workload's GEMMs, and their totals."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from simgemm.explore.report import Report, flat_case
from simgemm.views.text import counted, number_text, table, terminal_columns, wrap

_TILE = ("tile_m", "tile_n", "tile_k")


@dataclass(frozen=True)
class TimedGemm:
    name: str
    m: int | None
    n: int | None
    k: int | None
    batch: int
    count: int
    tokens: int | None
    chip: str
    case: dict[str, Any] | None = None
    time_us: float | None = None
    """Of one run; None if it cannot run."""
    limiter: str | None = None
    padded: bool = False
    """Whether the kernel needed larger sizes, which `case` has."""
    trust: str | None = None
    problem: str | None = None

    @property
    def flops(self) -> int:
        return 2 * (self.m or 0) * (self.n or 0) * (self.k or 0) * self.batch


@dataclass(frozen=True)
class Total:
    chip: str
    tokens: int | None
    time_us: float | None
    """Of all the GEMMs, each as often as it runs; None if one cannot run."""
    tflops: float | None


@dataclass(frozen=True, repr=False)
class Workload(Report):
    gemms: list[TimedGemm]
    left_out: str
    warnings: list[str]
    inputs: Sequence[Path] = field(default=(), kw_only=True, compare=False)
    matrix_parameters: int | None = None
    """Of a config's whole model."""

    @cached_property
    def totals(self) -> list[Total]:
        """One for each count of tokens and each chip."""
        return [_total(gemms) for by_chip in self._groups.values() for gemms in by_chip.values()]

    @property
    def total_us(self) -> float | None:
        """The total, if there is just one."""
        return self.totals[0].time_us if len(self.totals) == 1 else None

    def to_data(self) -> dict[str, Any]:
        return {
            "gemms": list(map(asdict, self.gemms)),
            "total_us": self.total_us,
            "totals": list(map(asdict, self.totals)),
            "left_out": self.left_out,
            "warnings": self.warnings,
        } | ({} if self.matrix_parameters is None else {"matrix_parameters": self.matrix_parameters})

    def rows(self) -> Iterator[dict[str, Any]]:
        for gemm in self.gemms:
            row = {name: getattr(gemm, name) for name in ("name", "m", "n", "k", "batch", "count")}
            row |= {} if gemm.tokens is None else {"tokens": gemm.tokens}
            row |= {"chip": gemm.chip, "predicted_us": gemm.time_us, "limiter": gemm.limiter}
            yield row | {"padded": gemm.padded, "problem": gemm.problem} | flat_case(gemm.case or {})

    def __str__(self) -> str:
        blocks = []
        for tokens, by_chip in self._groups.items():
            size = f", {counted(tokens, 'token')}" if tokens else ""
            title = [_chip_text(gemms) + size for gemms in by_chip.values()]
            blocks += [
                "\n".join(title),
                _one_chip(*by_chip.values()) if len(by_chip) == 1 else _side_by_side(by_chip),
            ]
        notes = [
            note
            for by_chip in self._groups.values()
            for gemms in by_chip.values()
            for note in _problems(gemms)
        ]
        notes += [
            f"* {gemm.name} is padded to {' x '.join(str(gemm.case[axis]) for axis in 'mnk')} on {gemm.chip}."
            for gemm in self.gemms
            if gemm.padded and gemm.case
        ]
        notes.append(f"Left out: {self.left_out}.")
        notes += [f"Trust, {gemm.chip}: {gemm.trust}" for gemm in self.gemms if gemm.trust]
        lines = (line for note in dict.fromkeys(notes) for line in wrap(note, terminal_columns()))
        return "\n\n".join([*blocks, "\n".join(lines)])

    @cached_property
    def _groups(self) -> dict[int | None, dict[str, list[TimedGemm]]]:
        groups: dict[int | None, dict[str, list[TimedGemm]]] = {}
        for gemm in self.gemms:
            groups.setdefault(gemm.tokens, {}).setdefault(gemm.chip, []).append(gemm)
        return groups


def _total(gemms: list[TimedGemm]) -> Total:
    if any(gemm.time_us is None for gemm in gemms):
        return Total(gemms[0].chip, gemms[0].tokens, None, None)
    time_us = sum((gemm.time_us or 0) * gemm.count for gemm in gemms)
    flops = sum(gemm.flops * gemm.count for gemm in gemms)
    return Total(gemms[0].chip, gemms[0].tokens, time_us, flops / time_us / 1e6)


def _problems(gemms: list[TimedGemm]) -> list[str]:
    first = gemms[0]
    if len(gemms) > 1 and first.problem and all(gemm.problem == first.problem for gemm in gemms):
        return [f"Nothing runs on {first.chip}: {first.problem}"]
    return [f"{gemm.name} cannot run on {gemm.chip}: {gemm.problem}" for gemm in gemms if gemm.problem]


def _chip_text(gemms: list[TimedGemm]) -> str:
    cases = [gemm.case for gemm in gemms if gemm.case]
    kernels, archs, types = (
        "/".join(dict.fromkeys(case[name] for case in cases)) for name in ("kernel", "arch", "dtype")
    )
    return f"{kernels} on {archs}, {types}" if cases else gemms[0].chip


def _sizes(gemm: TimedGemm) -> list[Any]:
    return [gemm.name + " *" * gemm.padded, gemm.m, gemm.n, gemm.k, gemm.batch, gemm.count]


def _one_chip(gemms: list[TimedGemm]) -> str:
    total = _total(gemms)
    mixes_types = len({gemm.case["dtype"] for gemm in gemms if gemm.case}) > 1
    rows = []
    for gemm in gemms:
        row = _sizes(gemm)
        if gemm.time_us is not None and gemm.case:
            all_us = gemm.time_us * gemm.count
            share = total.time_us and f"{all_us / total.time_us:.1%}"
            tile = "x".join(str(gemm.case[name]) for name in _TILE if name in gemm.case)
            row += [
                gemm.time_us,
                all_us,
                share,
                number_text(gemm.flops / gemm.time_us / 1e6, 3),
                tile,
                gemm.limiter,
                *[gemm.case["dtype"]] * mixes_types,
            ]
        rows.append(row)
    rows.append(
        ["total", *[None] * 6, total.time_us or "-", None, total.tflops and number_text(total.tflops, 3)]
    )
    figures = ["each us", "all us", "share", "TFLOP/s", "tile", "bound by", *["type"] * mixes_types]
    return table(rows, ["", "m", "n", "k", "batch", "count", *figures])


def _side_by_side(by_chip: dict[str, list[TimedGemm]]) -> str:
    rows = [
        [
            *_sizes(max(same, key=lambda gemm: gemm.padded)),
            *(gemm.time_us * gemm.count if gemm.time_us else "-" for gemm in same),
        ]
        for same in zip(*by_chip.values(), strict=True)
    ]
    totals = list(map(_total, by_chip.values()))
    rows.append(["total us", *[None] * 5, *(total.time_us or "-" for total in totals)])
    rows.append(["TFLOP/s", *[None] * 5, *(total.tflops or "-" for total in totals)])
    return table(rows, ["", "m", "n", "k", "batch", "count", *by_chip])
