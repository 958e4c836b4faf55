"""The part of a trace that the page carries, in the form that run.js reads. Times are in ticks."""

import zlib
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from simgemm.analysis.critical_path import critical_path
from simgemm.analysis.outcome import Outcome
from simgemm.engine.lowered import FIRST_SEMAPHORE
from simgemm.engine.scripts import Template
from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.operators.operator import AXES
from simgemm.program import Ring
from simgemm.views.captions import core_title, op_subject, summed_axis, tensor_subject
from simgemm.views.excerpt import Excerpt
from simgemm.views.lanes import SEMAPHORE_STATES, STATE_NAMES, Lanes, Spans, phase_ends
from simgemm.views.selection import Window, last_core
from simgemm.views.slots import SLOT_STATE_NAMES, SlotHistory, contents, slot_histories
from simgemm.views.style import SLOT_COLOURS

_TICKS_PER_CYCLE = 16
_HELD_COLUMNS = ("held_first0", "held_first1", "held_end0", "held_end1")


def page_data(result: Outcome, part: Excerpt, time_unit: str = "us") -> dict[str, Any]:
    trace, arch, lanes = result.trace, result.resolved.arch, Lanes(result.trace)
    holds = _what_rings_hold(trace)
    spans, cores, carried = _SpanTable(), [], part.kept.copy()
    for core in part.cores:
        pipes = [
            {"pipe": pipe, "spans": spans.add(lanes.spans(core, pipe).within(*part.window))}
            for pipe in lanes.pipes
        ]
        slots = [
            {
                "ring": trace.rings.index(slot.ring),
                "place": slot.place,
                "number": slot.number,
                "spans": spans.add_slot(trace, slot, holds[slot.ring][1], part.window),
            }
            for slot in slot_histories(trace, core)
        ]
        cores.append({"number": core, "title": core_title(trace, core), "lanes": pipes, "slots": slots})

    # A wait in the window may hold up an op beyond it, and end with one that is before it or on another core.
    of_spans = spans.columns()
    named = of_spans["op"][of_spans["op"] >= 0]
    carried[named[np.isin(trace.core[named], part.cores)]] = True
    givers = trace.waited_for[carried]
    carried[givers[givers >= 0]] = True
    rows = np.flatnonzero(carried)
    # The page's number for each op. Those left out, and the "no op" of row -1, get -1.
    numbers = np.full(len(trace) + 1, -1)
    numbers[rows] = np.arange(len(rows))

    path, uses, origins = critical_path(trace), trace.slot_uses_of(rows), trace.origins(rows)
    on_path = part.kept[path.op]
    columns = {
        **{name: _ticks(getattr(trace, name)[rows]) for name in ("issue", "start", "release", "end")},
        **{name: getattr(trace, name)[rows] for name in ("template", "core", "reason", "limit")},
        **dict(zip((f"{axis}0" for axis in AXES), origins.T, strict=True)),
        **{
            f"tile_{name}": getattr(trace.tiles.items, name)[trace.tile[rows]]
            for name in ("m0", "n0", "batch")
        },
        "slot": lanes.marking_slots(uses)[rows],
        "waited_for": numbers[trace.waited_for[rows]],
        "critical": numbers[path.op[on_path]],
        "critical_since": _ticks(path.since[on_path]),
        "critical_until": _ticks(path.until[on_path]),
        "use_op": numbers[uses.op],
        "use_ring": uses.ring,
        "use_slot": uses.slot,
        "use_writes": uses.writes,
        **of_spans,
        "op": numbers[of_spans["op"]],
    }
    return {
        "clockMhz": arch.clock_mhz,
        "ticksPerCycle": _TICKS_PER_CYCLE,
        "timeUnit": time_unit,
        "window": _ticks(np.array(part.window)).tolist(),
        "end": float(_ticks(np.array(trace.cycles))),
        "repeats": _ticks(np.array(trace.repeats)).tolist(),
        "firstCore": last_core(trace),
        "criticalOps": len(path.op),
        "cores": cores,
        "pipes": trace.pipe_names,
        "sharesPipes": any(lanes.sharers(pipe) > 1 for pipe in lanes.pipes),
        "tiers": _tiers(trace),
        "levels": list(arch.memory),
        "rings": [
            {"name": ring.name, "buffer": ring.buffer, "bytes": ring.slot_bytes, "phase": number}
            | {"holds": holds[ring]}
            for number, phase in enumerate(trace.program.phases)
            for ring in phase.rings
        ],
        "phaseEnds": _ticks(phase_ends(trace)).tolist(),
        "templates": [_template(trace, template, holds) for template in trace.templates],
        "reasons": [trace.reason_name(reason) for reason in range(FIRST_SEMAPHORE + len(trace.semaphores))],
        "firstSignal": FIRST_SEMAPHORE,
        "output": tensor_subject(trace.program.output)[0],
        "summedAxis": summed_axis(trace),
        "states": STATE_NAMES,
        "semaphoreStates": SEMAPHORE_STATES,
        "slotStates": SLOT_STATE_NAMES,
        "slotColours": SLOT_COLOURS,
        "lengths": {name: len(column) for name, column in columns.items()},
        "columns": _packed(columns.values()),
    }


class _SpanTable:
    """The spans of all lanes and slots, end to end."""

    def __init__(self) -> None:
        self._length = 0
        self._parts: list[Spans] = []
        self._held: list[Array] = []

    def add(self, spans: Spans, held: Array | None = None) -> tuple[int, int]:
        self._parts.append(spans)
        self._held.append(np.zeros((len(spans.row), len(_HELD_COLUMNS)), np.int64) if held is None else held)
        first, self._length = self._length, self._length + len(spans.row)
        return first, self._length

    def add_slot(self, trace: Trace, slot: SlotHistory, axes: str, window: Window) -> tuple[int, int]:
        along = [AXES.index(axis) for axis in axes.ljust(2, AXES[0])]
        held = contents(trace, slot)[:, :, along].reshape(-1, len(_HELD_COLUMNS))
        places = slot.spans._replace(row=np.arange(len(held))).within(*window)
        return self.add(places._replace(row=slot.spans.row[places.row]), held[places.row])

    def columns(self) -> dict[str, Array]:
        since, until, state, row = map(np.concatenate, zip(*self._parts, strict=True))
        held = dict(zip(_HELD_COLUMNS, np.concatenate(self._held).T, strict=True))
        return {"since": _ticks(since), "until": _ticks(until), "state": state, "op": row} | held


def _what_rings_hold(trace: Trace) -> dict[Ring, tuple[str, str]]:
    """Each one's tensor and axes. A vector op in a loop need not say which step of the sum it is at."""
    holds, axis = {ring: tensor_subject(ring.holds) for ring in trace.rings}, summed_axis(trace)
    for op in (template.op for template in trace.templates):
        if (
            op.kind == "vector"
            and op.writes
            and op.loop_counts
            and isinstance(op.origin[AXES.index(axis)], int)
        ):
            name, axes = holds[op.writes.ring]
            holds[op.writes.ring] = name, axes.replace(axis, "")
    return holds


def _tiers(trace: Trace) -> list[dict[str, Any]]:
    """The rows of the chip's diagram, in the order that data flows: pipes, and the buffers that they fill."""
    ops = [template.op for template in trace.templates]
    depths: dict[str, int] = {}
    for _ in trace.program.arch.buffers:
        for op in ops:
            sources = [depths.get(slot.ring.buffer) for slot in op.reads]
            if op.writes and None not in sources:
                depths.setdefault(op.writes.ring.buffer, 1 + max(filter(None, sources), default=0))
    last = max(depths.values(), default=0) + 1
    depths = {ring.buffer: depths.get(ring.buffer, last) for ring in trace.rings}
    # A pipe stands above the nearest buffer that it fills, but below all that it reads.
    pipes: dict[str, int] = {}
    for op in ops:
        below = 1 + max((depths[slot.ring.buffer] for slot in op.reads), default=0)
        depth = max(below, depths[op.writes.ring.buffer]) if op.writes else last + 1
        pipes[op.pipe] = min(depth, pipes.get(op.pipe, depth))
    return [
        {
            "pipes": [trace.pipe_names.index(name) for name in pipes if pipes[name] == depth],
            "buffers": [name for name in depths if depths[name] == depth],
        }
        for depth in range(1, last + 2)
    ]


def _template(trace: Trace, template: Template, holds: Mapping[Ring, tuple[str, str]]) -> dict[str, Any]:
    op = template.op
    subject, axes = holds[op.writes.ring] if op.kind == "vector" and op.writes else op_subject(op)
    return {
        "label": op.label,
        "kind": op.kind,
        "pipe": trace.pipe_names.index(op.pipe),
        "agent": template.agent,
        "bytes": round(template.price.bytes),
        "size": [int(size) for size in op.size],
        "subject": subject,
        "axes": axes,
    }


def _ticks(cycles: Array) -> Array:
    return np.asarray(np.rint(cycles * _TICKS_PER_CYCLE))


def _packed(columns: Iterable[Array]) -> str:
    """Whole numbers as the differences between neighbours, which repeat, and so deflate well."""
    steps = np.diff(np.concatenate(list(columns), dtype="<f8"), prepend=0).astype("<f8")
    return b64encode(zlib.compress(steps.tobytes(), 3)).decode()
