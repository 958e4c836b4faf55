"""What the report of a run says, apart from how it is laid out as text or as HTML."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simgemm.analysis.outcome import RATIO_COLUMNS, Outcome
from simgemm.cases.names import TRIPLES
from simgemm.engine.limits import limit_passed
from simgemm.operators.operator import Operator
from simgemm.program import AnyPhase
from simgemm.views.text import bytes_text, cell_text, counted, number_text

_MOST_RACES = 5
_ALWAYS_SHOWN = ("op", "causal", "heads", "batch", "dtype", "layout_a", "layout_b", "layout_c", "l2")


class Share(float):
    """A cell that is shown as a percentage with a bar."""


class Section(NamedTuple):
    title: str
    rows: Sequence[Sequence[Any]]
    header: Sequence[str] | None = None
    note: str = ""


def facts(result: Outcome) -> Iterator[tuple[str, str]]:
    """The answers first, then what was run. An empty label continues the one above."""
    arch, problem = result.resolved.arch, result.resolved.problem
    cycles, share = f"{number_text(result.cycles)} cycles", result.trace.clock_share
    if share < 0.995:
        cycles += f" at {arch.clock_mhz:,.0f} MHz; this load slows the clock to {arch.clock_mhz * share:,.0f}"
    yield "Time", f"{number_text(result.time_us)} us ({cycles})"
    if problem.MULTIPLIES:
        peak = number_text(arch.peak_tflops(problem.dtype))
        yield "Speed", f"{number_text(result.tflops)} TFLOP/s, {result.peak_share:.1%} of the peak of {peak}"
    else:
        yield "Speed", f"{number_text(problem.least_bytes / result.time_us / 1e3)} GB/s, read and written"
    if result.energy_uj is not None:
        yield "Energy", _energy(result, result.energy_uj)
    yield "Why", result.bound
    yield "Data", _data(problem)
    if tiling := _tiling(result):
        yield "Tiling", tiling
    if arch.changes:
        yield "Changed", ", ".join(f"{key}={cell_text(value)}" for key, value in arch.changes.items())
    phases = result.resolved.program.phases
    for number, phase in enumerate(phases):
        yield "" if number else "Work", (f"{phase.name}: " if len(phases) > 1 else "") + _work(phase)
    yield "Ops", _ops(result)


def sections(result: Outcome) -> Iterator[Section]:
    breakdown, problem = result.breakdown, result.resolved.problem
    periods = ", ".join(f"{name} {number_text(time, 3)} us" for name, time in breakdown.periods_us.items())
    yield Section(
        "Where the time goes",
        [
            (breakdown.labels[cause], f"{time_us:,.{_decimals(result.time_us)}f} us", Share(share))
            for cause, time_us in breakdown.causes_us.items()
            if (share := time_us / result.time_us) >= 5e-4
        ],
        note=f"In order: {periods}.",
    )
    pipes, buffers = result.resolved.arch.pipes, result.resolved.arch.buffers
    # Cores beside the main one come in pairs, and most kernels leave them idle.
    paired = {
        each for name, part in (pipes | buffers).items() if part.same_as for each in (name, part.same_as)
    }
    yield Section(
        "Pipes busy (mean of the cores used, without the launch)",
        [
            (name, pipes[name].role, Share(use.busy))
            for name, use in result.pipes.items()
            if use.busy or name not in paired
        ],
    )
    yield Section(
        "Buffers (each core)",
        [
            (
                name,
                bytes_text(use.used_bytes),
                f"of {bytes_text(use.capacity_bytes)}",
                Share(use.used_bytes / use.capacity_bytes),
            )
            for name, use in result.buffers.items()
            if use.used_bytes or name not in paired
        ],
    )
    levels = result.resolved.arch.memory
    is_short = result.bytes_moved[list(levels)[-1]] < 0.99 * problem.least_bytes
    cached = "; some of that gets no further than a cache" if is_short else ""
    yield Section(
        "Bytes moved (whole chip)",
        [
            (
                f"{'through' if name in levels else 'into'} {name}",
                bytes_text(size),
                f"{size / result.time_us / 1e3:,.1f} GB/s",
            )
            for name, size in result.bytes_moved.items()
        ],
        note=f"Each input and the output, moved once, take {bytes_text(problem.least_bytes)}{cached}.",
    )
    if parts := result.energy_parts_uj:
        total_uj = sum(parts.values())
        yield Section(
            "Where the energy goes (whole board, on random data)",
            [(name, f"{number_text(uj, 3)} uJ", Share(uj / total_uj)) for name, uj in parts.items() if uj],
        )
    for title, content in result.details.items():
        if title == RATIO_COLUMNS:
            content = {column: Share(share) for column, share in content.items()}
        yield _detail(title, content)


def verdicts(result: Outcome) -> Iterator[tuple[str, str]]:
    """How far to believe it all."""
    trust = result.trust
    yield "Trust", f"time: {trust.time}"
    yield "", f"bits: {trust.bits}"
    for number, race in enumerate(result.races[:_MOST_RACES]):
        yield "" if number else "RACES", str(race)
    if len(result.races) > _MOST_RACES:
        yield "", f"And {len(result.races) - _MOST_RACES} more."
    if result.quantization:
        yield "Error", str(result.quantization)
    if result.verification is None:
        yield "Verify", "not asked for"
    elif result.verification.passed and result.races:
        yield "Verify", f"FAILED because of the races, although the values {result.verification}"
    else:
        yield "Verify", str(result.verification)


def _energy(result: Outcome, energy_uj: float) -> str:
    power, watts = result.resolved.arch.power, energy_uj / result.time_us
    assert power is not None
    text, cap = f"{number_text(energy_uj)} uJ at {watts:,.0f} W", f"the cap of {power.cap_w:,g} W"
    if set_mhz := result.trace.capped_clock_mhz:
        return f"{text}; {cap} sets the clock to {set_mhz:,.0f} MHz"
    if watts <= power.cap_w:
        return f"{text}, within {cap}"
    if (time_us := result.sustained_us) is None:
        return f"{text}, over {cap}, which is too low to sustain it at any clock"
    return f"{text}, over {cap}: with duty=sustained it takes {number_text(time_us)} us"


def _decimals(time_us: float) -> int:
    return max(0, 4 - len(str(int(time_us))))


def _data(problem: Operator) -> str:
    tensors = sorted(problem.operands(), key=lambda operand: operand.name == problem.OUTPUT)
    parts = [
        f"{name.upper() if len(name) == 1 else name} {dtype} {layout}"
        for name, axes, dtype, layout, groups, *_ in tensors
        if "1" not in axes and groups == (1, 1) and not name.startswith("scale")
    ]
    parts += [f"sums in {problem.acc_dtype}", f"l2={problem.l2}"]
    changed = [
        name
        for name, field in type(problem).model_fields.items()
        if not (field.is_required() or name in _ALWAYS_SHOWN or getattr(problem, name) == field.default)
    ]
    return ", ".join(parts + [f"{name}={cell_text(getattr(problem, name))}" for name in changed])


def _tiling(result: Outcome) -> str:
    params = result.resolved.kernel.params.model_dump()
    triples = {
        name: "x".join(str(params.pop(part)) for part in parts)
        for name, parts in TRIPLES.items()
        if all(params.get(part) for part in parts)
    }
    return ", ".join(
        f"{name}={cell_text(value)}" for name, value in (triples | params).items() if value is not None
    )


def _work(phase: AnyPhase) -> str:
    cores = phase.program.arch.cores
    place = counted(cores, "core") if phase.cores == cores else f"{phase.cores} of {cores} cores"
    sharing = f", {phase.resident} blocks at a time on each," if phase.resident > 1 else ""
    tiles = sum(count for shape, count in phase.census.items() if shape.m and shape.n)
    return f"{counted(tiles, 'tile')} on {place}{sharing} in {counted(phase.waves, 'wave')}"


def _ops(result: Outcome) -> str:
    if not result.trace.folded:
        return f"{result.ops:,}, all simulated"
    limit = limit_passed(result.resolved.program)
    why = f"that is past {limit}" if limit else "an estimate was asked for"
    return (
        f"{result.ops:,}, folded because {why}: {len(result.trace):,} were simulated, on one core for each "
        "class of alike cores" + (", in a sample of the waves" if result.trace.repeats else "")
    )


def _detail(title: str, content: Any) -> Section:
    """A kernel's own table: values by name, records in a list or by name, rows, or lines of text."""
    title = title[:1].upper() + title[1:]
    if isinstance(content, Mapping):
        if not (content and all(isinstance(each, Mapping) for each in content.values())):
            return Section(title, list(content.items()))
        content = [{"": name, **record} for name, record in content.items()]
    if not isinstance(content, list | tuple):
        content = cell_text(content).splitlines()
    if content and all(isinstance(each, Mapping) for each in content):
        header = list(dict.fromkeys(name for record in content for name in record))
        return Section(title, [[record.get(name) for name in header] for record in content], header)
    return Section(title, [row if isinstance(row, list | tuple) else [row] for row in content])
