"""Chrome's trace JSON, for ui.perfetto.dev: a process for each core and a track for each of its pipes."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simgemm.analysis.outcome import Outcome
from simgemm.engine.trace import Trace
from simgemm.support import writing
from simgemm.support.progress import progress
from simgemm.views.captions import box_text, case_title, core_title
from simgemm.views.excerpt import Excerpt, excerpt
from simgemm.views.lanes import STATE_NAMES, WORKING, Lanes
from simgemm.views.selection import Selection
from simgemm.views.slots import slot_histories

MAX_OPS = 150_000
_EVENTS_PER_LINE = 200
_FLOW_ENDS = ({"ph": "s"}, {"ph": "f", "bp": "e"})

Event = dict[str, Any]


def write_perfetto(result: Outcome, path: Path, selection: Selection, force: bool = False) -> list[str]:
    """Returns notes on what the file leaves out."""
    part = excerpt(result.trace, selection, MAX_OPS)
    about = {"case": case_title(result), "time_us": result.time_us, "notes": " ".join(part.notes)}
    about |= {"races": list(map(str, result.races))} if result.races else {}
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with (
        writing.replacing(path, writing.TRACE, force) as draft,
        draft.open("w", encoding="utf-8", newline="\n") as file,
    ):
        file.write(f'{{"displayTimeUnit":"ns","otherData":{encode(about)},"traceEvents":[')
        events, separator = iter(_Events(result.trace, part)), ""
        while batch := list(islice(events, _EVENTS_PER_LINE)):
            file.write(f"{separator}\n{encode(batch)[1:-1]}")
            separator = ","
        file.write("\n]}\n")
    return part.notes


class _Slice(NamedTuple):
    since_ns: int
    until_ns: int
    state: int
    rows: list[int]


def _slices(times_ns: list[list[int]], states: list[int], rows: list[int]) -> list[_Slice]:
    """Perfetto's shortest slice is a nanosecond. An op gets at least that, and shares it with any within."""
    slices: list[_Slice] = []
    for (since, until), state, row in zip(times_ns, states, rows, strict=True):
        taken = slices[-1].until_ns if slices else 0
        if state == WORKING and since < taken and until <= taken:
            slices[-1].rows.append(row)
        elif state == WORKING or until > max(since, taken):
            since = max(since, taken)
            slices.append(_Slice(since, max(until, since + 1), state, [row]))
    return slices


class _Events:
    def __init__(self, trace: Trace, part: Excerpt) -> None:
        self.trace, self.part, self.lanes = trace, part, Lanes(trace)
        self.clock_mhz = trace.program.arch.clock_mhz
        self.slices_ns = np.zeros((len(trace), 2), np.int64)

    def __iter__(self) -> Iterator[Event]:
        with progress("Writing the trace", len(self.part.cores)) as advance:
            for core in self.part.cores:
                process = {"ph": "M", "pid": self._process(core)}
                yield process | {"name": "process_name", "args": {"name": core_title(self.trace, core)}}
                yield process | {"name": "process_sort_index", "args": {"sort_index": core}}
                for pipe in self.lanes.pipes:
                    yield from self._lane(core, pipe)
                yield from self._counters(core)
                advance(1)
        yield from self._flows()

    def _lane(self, core: int, pipe: int) -> Iterator[Event]:
        trace, track = self.trace, self._track(core, pipe)
        yield {"ph": "M", "name": "thread_name", **track, "args": {"name": trace.pipe_names[pipe]}}
        spans = self.lanes.spans(core, pipe)
        spans = spans.take(self.part.kept[spans.row] & (trace.core[spans.row] == core))
        times_ns = np.column_stack((self._ns(spans.since), self._ns(spans.until)))
        for since, until, state, rows in _slices(times_ns.tolist(), spans.state.tolist(), spans.row.tolist()):
            event = {"ph": "X", **track, "ts": since / 1e3, "dur": (until - since) / 1e3}
            if state != WORKING:
                yield event | {"cat": "wait", "name": f"({STATE_NAMES[state]})"}
                continue
            for row in rows:
                self.slices_ns[row] = since, until
            name = " + ".join(trace.op(row).label for row in rows)
            others = {"also ops": rows[1:]} if rows[1:] else {}
            yield event | {"cat": "op", "name": name, "args": self._about(rows[0]) | others}

    def _about(self, row: int) -> dict[str, Any]:
        trace = self.trace
        template = trace.templates[trace.template[row]]
        return {
            "op": row,
            "box": box_text(template.op, trace.origin(row)),
            "slot": int(self.lanes.slot[row]),
            "bytes": round(template.price.bytes),
            "agent": template.agent,
            "waited for": trace.reason_name(trace.reason[row]),
            "result at (us)": round(float(trace.end[row]) / self.clock_mhz, 3),
        }

    def _flows(self) -> Iterator[Event]:
        """An arrow from the last moment of each op that was waited for, to the start of the waiter."""
        trace, kept = self.trace, self.part.kept
        rows = np.flatnonzero(kept & (trace.waited_for >= 0) & kept[trace.waited_for])
        givers, arrivals = trace.waited_for[rows], self.slices_ns[rows, 0]
        since, until = self.slices_ns[givers].T
        # A flow binds to the slice that encloses its time, so it must leave before its giver ends.
        leavings = np.maximum(since, np.minimum(until, arrivals) - 1)
        ends = [
            np.column_stack((trace.core[ops], trace.pipe[ops], times_ns)).tolist()
            for ops, times_ns in ((givers, leavings), (rows, np.maximum(arrivals, leavings)))
        ]
        for row, reason, *both in zip(rows.tolist(), trace.reason[rows].tolist(), *ends, strict=True):
            flow = {"cat": "waited for", "name": trace.reason_name(reason), "id": row}
            for (core, pipe, time_ns), kind in zip(both, _FLOW_ENDS, strict=True):
                yield {**flow, **kind, **self._track(core, pipe), "ts": time_ns / 1e3}

    def _counters(self, core: int) -> Iterator[Event]:
        """For each ring, the bytes of its slots that are not free."""
        changes: dict[tuple[str, str], dict[int, int]] = {}
        for slot in slot_histories(self.trace, core):
            own = changes.setdefault((slot.ring.buffer, slot.ring.name), {})
            spans = slot.spans.within(*self.part.window)
            for times, sign in ((spans.since, 1), (spans.until, -1)):
                for time_ns in self._ns(times).tolist():
                    own[time_ns] = own.get(time_ns, 0) + sign * slot.ring.slot_bytes
        for (buffer, ring), own in changes.items():
            counter, held = {"ph": "C", "pid": self._process(core), "name": f"bytes in {buffer}: {ring}"}, 0
            for time_ns, change in sorted(own.items()):
                if change:
                    held += change
                    yield counter | {"ts": time_ns / 1e3, "args": {"held": held}}

    def _ns(self, cycles: Any) -> Any:
        """Perfetto counts whole nanoseconds. Rounding both ends alike keeps neighbours from overlapping."""
        return np.rint(cycles * 1e3 / self.clock_mhz).astype(np.int64)

    def _process(self, core: Any) -> int:
        # Perfetto takes process 0 for the system, and wants thread numbers unique over all processes.
        return (int(core) + 1) * 1000

    def _track(self, core: Any, pipe: Any) -> dict[str, int]:
        return {"pid": self._process(core), "tid": self._process(core) + int(pipe) + 1}
