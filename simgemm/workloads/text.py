"""A workload's tables and notes."""

from collections.abc import Iterator, Sequence
from typing import Any

from simgemm.views.text import bytes_text, counted, number_text, table
from simgemm.workloads.profiler_trace import Unknown
from simgemm.workloads.records import KIND_TOTALS, Run, TimedOp, Total
from simgemm.workloads.step.memory import Footprint

KIND_WORDS = {
    "gemm": "GEMMs",
    "attention": "attention",
    "elementwise": "passes",
    "communication": "communication",
}
ANSWER_TITLES = ["step ms", "first token ms", "next token ms", "tokens/s", "J/token", "memory"]

_TILE = ("tile_m", "tile_n", "tile_k")
_SIZE_TITLES = ["", "m", "n", "k", "batch", "count"]
_LISTED_UNKNOWN = 12


def step_text(total: Total) -> str:
    if not (total.tokens and total.sequences):
        return ""
    context = f", context {total.context:,}" if total.context != total.tokens else ""
    return (
        counted(total.tokens, "token") + context + f", {total.sequences:,} sequences" * (total.sequences > 1)
    )


def chip_text(run: Run) -> str:
    cases = [op.case for op in run.ops if op.case and op.kind in ("gemm", "attention")]
    kernels, archs, types = (
        "/".join(dict.fromkeys(case[name] for case in cases)) for name in ("kernel", "arch", "dtype")
    )
    is_sustained = any(case["duty"] == "sustained" for case in cases)
    return f"{kernels} on {archs}, {types}{', sustained' * is_sustained}" if cases else run.total.chip


def _sizes(op: TimedOp) -> list[Any]:
    """Attention shows its queries, keys and head size, and all its heads as the batch."""
    sizes = [op.m, op.n, op.k, None if op.kind == "communication" else op.batch]
    if op.kind == "attention" and op.case:
        sizes = [op.case["q_len"], op.case["kv_len"], op.case["head_dim"], op.batch * op.case["heads"]]
    return [op.name + " *" * op.padded, *sizes, op.count]


def _type_text(case: dict[str, Any]) -> str:
    return "x".join(dict.fromkeys(case[name] for name in ("dtype", "dtype_b", "kv_dtype") if name in case))


def one_chip(run: Run) -> str:
    ops, total = run.ops, run.total
    mixes_types = len({_type_text(op.case) for op in ops if op.case and op.flops}) > 1
    is_recorded = any(op.recorded_us is not None for op in ops)
    rows = []
    for op in ops:
        row = _sizes(op)
        if op.time_us is not None and op.case:
            row += [op.time_us, op.all_us]
            row += _against(op.all_us, (op.recorded_us or 0) * op.count) * is_recorded
            row += [
                total.time_us and f"{op.all_us / total.time_us:.1%}",
                number_text(op.flops / op.time_us / 1e6, 3) if op.flops else None,
                "x".join(str(op.case[name]) for name in _TILE if name in op.case and op.flops),
                op.limiter,
                *[_type_text(op.case)] * mixes_types,
            ]
        rows.append(row)
    recorded = _against(total.time_us, total.recorded_us) * is_recorded
    rows.append(
        [
            "total",
            *[None] * 6,
            total.time_us or "-",
            *recorded,
            None,
            total.tflops and number_text(total.tflops, 3),
        ]
    )
    times = ["each us", "all us", *["recorded us", "error"] * is_recorded]
    return table(
        rows, [*_SIZE_TITLES, *times, "share", "TFLOP/s", "tile", "bound by", *["type"] * mixes_types]
    )


def _against(time_us: float | None, recorded_us: float | None) -> list[Any]:
    return [recorded_us, f"{time_us / recorded_us - 1:+.0%}" if time_us and recorded_us else None]


def side_by_side(runs: list[Run]) -> str:
    """Chips may differ in their launches, so rows are matched by name and sizes."""
    rows: dict[tuple[Any, ...], dict[int, TimedOp]] = {}
    for at, run in enumerate(runs):
        for op in run.ops:
            key: tuple[Any, ...] = (op.name, op.m, op.n, op.k, op.batch)
            while at in rows.setdefault(key, {}):
                key = (*key, "again")
            rows[key][at] = op
    is_recorded = any(op.recorded_us is not None for op in runs[0].ops)
    cells = []
    for same in rows.values():
        shown = max(same.values(), key=lambda op: op.padded)
        times = [(same[at].all_us or "-") if at in same else None for at in range(len(runs))]
        cells.append([*_sizes(shown), *times, *[(shown.recorded_us or 0) * shown.count] * is_recorded])
    totals = [run.total for run in runs]
    cells.append(
        [
            "total us",
            *[None] * 5,
            *(each.time_us or "-" for each in totals),
            *[totals[0].recorded_us] * is_recorded,
        ]
    )
    cells.append(["TFLOP/s", *[None] * 5, *(each.tflops or "-" for each in totals)])
    return table(cells, [*_SIZE_TITLES, *(each.chip for each in totals), *["recorded"] * is_recorded])


def not_understood(calls: list[Unknown]) -> str:
    rows: list[list[Any]] = [
        [each.name[:60], each.count, each.recorded_us, f"{each.share:.1%}"]
        for each in calls[:_LISTED_UNKNOWN]
    ]
    label = f"all {len(calls):,}"
    sums = [sum(getattr(each, name) for each in calls) for name in ("count", "recorded_us", "share")]
    rows.append([label, *sums[:2], f"{sums[2]:.1%}"])
    return table(rows, ["not understood", "count", "recorded us", "share of the trace"])


def answers(total: Total) -> str:
    rows = []
    if total.time_us:
        shares = (
            (KIND_WORDS[kind], getattr(total, name) / total.time_us) for kind, name in KIND_TOTALS.items()
        )
        parts = ", ".join(f"{word} {share:.0%}" for word, share in shares if share)
        rows.append(("This step", f"{number_text(total.time_us / 1e3)} ms ({parts})"))
    for label, value, unit in (
        ("First token", _ms(total.first_token_us), "ms"),
        ("Each later token", _ms(total.next_token_us), "ms"),
        ("Throughput", total.tokens_per_s, "tokens/s in this step"),
        ("Energy", total.joules_per_token, "J for each of its tokens"),
    ):
        rows += [(label, f"{number_text(value)} {unit}")] if value else []
    rows.append(("Memory of a chip", str(Footprint(**total.memory_parts_bytes or {}))))
    return table(rows, indent=2)


def _ms(time_us: float | None) -> float | None:
    return time_us and time_us / 1e3


def answer_cells(total: Total) -> list[Any]:
    times = [_ms(total.time_us) or "-", _ms(total.first_token_us), _ms(total.next_token_us)]
    return [
        *times,
        total.tokens_per_s,
        total.joules_per_token,
        total.memory_bytes and bytes_text(total.memory_bytes),
    ]


def filled_table(rows: Sequence[Sequence[Any]], header: Sequence[str]) -> str:
    """Without the columns that are empty."""
    kept = [at for at in range(len(header)) if any(row[at] is not None for row in rows)]
    return table(([row[at] for at in kept] for row in rows), [header[at] for at in kept])


def summary(totals: list[Total]) -> str:
    rows = [[each.chip, each.tokens, each.context, each.sequences, *answer_cells(each)] for each in totals]
    return filled_table(rows, ["", "tokens", "context", "sequences", *ANSWER_TITLES])


def problems(runs: list[Run], names_step: bool) -> Iterator[str]:
    for ops, total, _ in runs:
        if len(ops) > 1 and ops[0].problem and all(op.problem == ops[0].problem for op in ops):
            yield f"Nothing runs on {total.chip}: {ops[0].problem}"
        elif any(op.problem for op in ops):
            yield from (f"{op.name} cannot run on {op.chip}: {op.problem}" for op in ops if op.problem)
        elif total.problem:
            yield f"No total on {total.chip}{f' for {step_text(total)}' * names_step}. {total.problem}"


def remarks(ops: list[TimedOp]) -> Iterator[str]:
    for op in ops:
        if op.padded and op.case:
            yield f"* {op.name} is padded to {' x '.join(str(op.case[axis]) for axis in 'mnk')} on {op.chip}."
        if op.objection:
            yield f"{op.name} on {op.chip}: {op.objection} `simgemm tune` gives the best that it can."


def trusts(ops: list[TimedOp]) -> Iterator[str]:
    """For each chip and kind, each clause once."""
    clauses: dict[tuple[str, str], dict[str, None]] = {}
    for op in ops:
        if op.trust:
            clauses.setdefault((op.chip, op.kind), {}).update(dict.fromkeys(op.trust.split("; ")))
    names_kind = len({kind for _, kind in clauses}) > 1
    for (chip, kind), own in sorted(clauses.items(), key=lambda item: list(KIND_WORDS).index(item[0][1])):
        yield f"Trust, {chip}{f', {KIND_WORDS[kind]}' * names_kind}: {'; '.join(own)}"
