"""What would help a case: a few changes, each simulated again to find its gain."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args, get_origin

from simgemm.analysis.causes import Breakdown, break_down
from simgemm.arch import with_changes
from simgemm.arch.schema import Role
from simgemm.cases.case import Case
from simgemm.explore.report import gain_percent, percent_text
from simgemm.run.result import Result
from simgemm.run.simulation import refuse_races, time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up
from simgemm.views.text import cell_text, table, terminal_columns

_NOISE_PERCENT = 0.5
_NOTABLE_SHARE = 0.05
_LEAST_LINE_BYTES = 128
_ORDER_WORDS = ("order", "swizzle", "raster", "scheduler")
_SWITCHES = {"turns": "turns", "overlap": "overlap within a group", "pack_heads": "packed heads"}
_BAND_HEIGHTS = (1, 2, 4, 8, 16)
_TILING = ("tile_m", "tile_n", "tile_k", "stages")
_ALIGNED_COPIES = ("loads", "epilogue", "alignment")

Changes = dict[str, Any]


@dataclass(frozen=True)
class Suggestion:
    what: str
    changes: Changes
    """Every value that differs from the case's."""
    time_us: float | None
    """An estimate; None if the changed case cannot run."""
    gain_percent: float | None
    """Against an estimate of the case as it is."""
    note: str
    """What binds after the change, or why it cannot run."""


def advise(result: Result) -> list[Suggestion]:
    """The largest gain first. Of several ways to make one change, only the best is kept."""
    case = result.resolved
    base = result if result.folded else time_case(case)
    suggestions = []
    for what, ways in _ideas(case, break_down(base.trace)):
        if tried := [_try(what, changes, base) for changes in ways]:
            suggestions.append(min(tried, key=lambda each: each.time_us or float("inf")))
    return sorted(suggestions, key=lambda each: each.time_us or float("inf"))


def advice_text(suggestions: list[Suggestion]) -> str:
    rows = [
        [
            f"{each.what}: " + " ".join(f"{name}={_exact(value)}" for name, value in each.changes.items()),
            percent_text(each.gain_percent),
            each.note,
        ]
        for each in suggestions
    ]
    title = "what would help (the share of the time saved, each change simulated alone)"
    return f"{title}\n{table(rows, indent=2, width=terminal_columns())}"


def _exact(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else cell_text(value)


def _ideas(case: Case, breakdown: Breakdown) -> Iterator[tuple[str, list[Changes]]]:
    problem, arch, params = case.problem, case.arch, case.kernel.params.model_dump()
    total_us = sum(breakdown.causes_us.values())
    notable = [cause for cause, each in breakdown.causes_us.items() if each >= _NOTABLE_SHARE * total_us]

    if "stages" in params:
        yield "one more stage", [{"stages": params["stages"] + 1}]
    if {"free_slot", "store"} & set(notable):
        inner = [name for name in params if name.endswith("_stages")]
        yield "one more inner slot", [{name: params[name] + 1} for name in inner]
    yield "another order", list(_other_orders(case))

    if problem.MULTIPLIES:
        yield from _for_attention(case, notable) if problem.op == "attention" else _paddings(case)

    if {"idle_cores", "padding", "imbalance"} & set(notable):
        halves = [name for name in ("tile_m", "tile_n") if params.get(name, 1) % 2 == 0]
        yield "a smaller tile", [{name: params[name] // 2} for name in halves]
    if "idle_cores" in notable and "split_k" in case.kernel.features:
        yield "split k", [{"split_k": problem.split_k * parts} for parts in (2, 4, 8)]

    for name, level in arch.memory.items():
        key = "gb_per_s" if level.gb_per_s else "bytes_per_cycle"
        yield f"twice the {name} bandwidth", [{f"set.{name}.{key}": 2 * getattr(level, key)}]
    if breakdown.limiter == "matrix" and problem.MULTIPLIES:
        pipe = next(op.pipe for phase in case.program.phases for op in phase.op_runs if op.kind == "mma")
        rate = arch.pipes[pipe].macs_per_cycle[problem.dtype]
        yield "twice the matrix rate", [{f"set.{pipe}.macs_per_cycle.{problem.dtype}": 2 * rate}]


def _paddings(case: Case) -> Iterator[tuple[str, list[Changes]]]:
    problem, arch = case.problem, case.arch
    line_bytes = max(_LEAST_LINE_BYTES, arch.pipes[arch.pipe_for("load")].line_bytes)
    step = int(line_bytes / problem.element_bytes)
    across = {"a": "km", "b": "nk", "c": "nm"}
    contiguous = {axes[getattr(problem, f"layout_{name}") == "column"] for name, axes in across.items()}
    for axis in sorted(contiguous):
        size = getattr(problem, axis)
        padded = {round_up(size, each) for each in (step, max(1, step // 4))} - {size}
        yield f"pad {axis}", [{axis: each} for each in sorted(padded)]


def _for_attention(case: Case, notable: list[str]) -> Iterator[tuple[str, list[Changes]]]:
    problem, arch, params = case.problem, case.arch, case.kernel.params.model_dump()
    for name, title in _SWITCHES.items():
        if name in params and (name != "pack_heads" or problem.group > 1):
            yield f"{'without' if params[name] else 'with'} {title}", [{name: not params[name]}]
    if "tile_n" in params:
        yield "longer steps", [{"tile_n": params["tile_n"] * 2}]
    if problem.split_kv:
        parts = {problem.split_kv * 2, problem.split_kv * 4, problem.split_kv // 2} - {0}
        yield "another split", [{"split_kv": each} for each in sorted(parts)]
    roles: dict[str, Role] = {"softmax": "vector", "special_function": "special"}
    for role in (role for cause, role in roles.items() if cause in notable):
        pipe = arch.pipe_for(role)
        rate = arch.pipes[pipe].elements_per_cycle or 0
        yield f"twice the {pipe} rate", [{f"set.{pipe}.elements_per_cycle": 2 * rate}]


def _other_orders(case: Case) -> Iterator[Changes]:
    params = case.kernel.params
    for name, field in type(params).model_fields.items():
        if name != "group_m" and not any(word in name for word in _ORDER_WORDS):
            continue
        current = getattr(params, name)
        choices: tuple[Any, ...] = (0, *_BAND_HEIGHTS)
        if get_origin(field.annotation) is Literal:
            choices = get_args(field.annotation)
        elif isinstance(current, bool):
            choices = (False, True)
        yield from ({name: choice} for choice in choices if choice != current)


def _try(what: str, changes: Changes, base: Result) -> Suggestion:
    try:
        case = _changed(base.resolved, changes)
        result = time_case(case)
        refuse_races(case)
    except SimgemmError as error:
        return Suggestion(what, changes, None, None, f"Cannot run: {error}")
    gain, after = gain_percent(base.time_us, result.time_us), break_down(result.trace)
    lead = "Then" if gain >= _NOISE_PERCENT else "Slower:" if gain <= -_NOISE_PERCENT else "No help:"
    named = changes | _moved(base.resolved, case)
    return Suggestion(what, named, result.time_us, gain, f"{lead} bound by {after.limiter_text}.")


def _changed(case: Case, changes: Changes) -> Case:
    """Every other value is held, apart from defaults that cannot be, as `l0_m` when `tile_m` changes."""
    of_chip = {name.removeprefix("set."): value for name, value in changes.items() if name.startswith("set.")}
    own = {name: value for name, value in changes.items() if not name.startswith("set.")}
    held = {name: value for name, value in case.kernel.params.model_dump().items() if value is not None}
    request = replace(case.request, problem=case.problem, arch=with_changes(case.arch, of_chip))

    def without(free: Collection[str]) -> Case:
        given = {name: value for name, value in held.items() if name not in free}
        return replace(request, given=given).changed(own).complete()

    defaults = [name for name in held if name not in (*request.given, *own, *_TILING)]
    # Padding is for the sake of the faster copies that it allows.
    wanted = [name for name in defaults if name in _ALIGNED_COPIES] if own.keys() & {"m", "n", "k"} else []
    with suppress(SimgemmError):
        return without(wanted)
    free, changed = set(defaults), without(defaults)
    for name in [name for name in defaults if name not in wanted]:
        with suppress(SimgemmError):
            changed = without(free - {name})
            free.remove(name)
    return changed


def _moved(before: Case, after: Case) -> Changes:
    old, new = (case.kernel.params.model_dump() for case in (before, after))
    return {name: value for name, value in new.items() if value != old[name]}
