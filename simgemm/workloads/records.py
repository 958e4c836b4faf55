"""The figures of one launch, and those of one run on one chip."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from simgemm.workloads.launches import Kind, Step

KIND_TOTALS: dict[Kind, str] = {
    "gemm": "gemm_us",
    "attention": "attention_us",
    "elementwise": "other_us",
    "communication": "communication_us",
}


@dataclass(frozen=True)
class _Launched:
    name: str
    kind: Kind
    m: int | None
    n: int | None
    k: int | None
    batch: int
    count: int
    tokens: int | None
    context: int | None
    sequences: int | None
    chip: str
    recorded_us: float | None = None
    """The mean of a trace's calls."""


@dataclass(frozen=True)
class Timing:
    case: dict[str, Any] | None = None
    time_us: float | None = None
    """Of one run; None if it cannot run."""
    energy_uj: float | None = None
    flops: int = 0
    limiter: str | None = None
    padded: bool = False
    """Whether the kernel needed larger sizes, which `case` has."""
    trust: str | None = None
    problem: str | None = None
    objection: str | None = None
    """Why the vendor's library cannot build the tiling that was tuned."""


@dataclass(frozen=True)
class TimedOp(Timing, _Launched):
    @property
    def all_us(self) -> float:
        return (self.time_us or 0) * self.count


@dataclass(frozen=True)
class Total:
    chip: str
    tokens: int | None
    time_us: float | None
    """Of all the launches, each as often as it runs; None if there is a `problem`."""
    tflops: float | None
    context: int | None = None
    sequences: int | None = None
    problem: str | None = None
    gemm_us: float | None = None
    attention_us: float | None = None
    other_us: float | None = None
    communication_us: float | None = None
    recorded_us: float | None = None
    energy_uj: float | None = None
    first_token_us: float | None = None
    next_token_us: float | None = None
    tokens_per_s: float | None = None
    joules_per_token: float | None = None
    memory_bytes: int | None = None
    memory_parts_bytes: dict[str, int] | None = None


class Run(NamedTuple):
    ops: list[TimedOp]
    total: Total
    notes: list[str]


def total_of(chip: str, step: Step | None, ops: list[TimedOp]) -> Total:
    tokens, context, sequences = step or (None, None, None)
    if refused := next((op for op in ops if op.problem), None):
        return Total(
            chip, tokens, None, None, context, sequences, f"{refused.name} cannot run: {refused.problem}"
        )
    time_us = sum(op.all_us for op in ops)
    tflops = sum(op.flops * op.count for op in ops) / time_us / 1e6
    sums: dict[str, Any] = {
        name: sum((op.all_us for op in ops if op.kind == kind), 0.0) for kind, name in KIND_TOTALS.items()
    }
    for name in ("recorded_us", "energy_uj"):
        if all(getattr(op, name) is not None for op in ops):
            sums[name] = sum(getattr(op, name) * op.count for op in ops)
    return Total(chip, tokens, time_us, tflops, context, sequences, **sums)
