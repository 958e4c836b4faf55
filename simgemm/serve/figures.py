"""A result as the page draws it."""

from typing import Any

import numpy as np

from simgemm.analysis.outcome import Outcome
from simgemm.analysis.stalls import of_kind
from simgemm.engine.trace import Trace
from simgemm.views.captions import case_title, core_title, folded_note, race_text
from simgemm.views.excerpt import excerpt
from simgemm.views.page.data import page_data
from simgemm.views.roofs import roofs_of
from simgemm.views.selection import Selection, last_core
from simgemm.views.text import number_text

MAX_OPS_SHOWN = 30_000
_BINS = 96


def figures(result: Outcome, core: int | None) -> dict[str, Any]:
    """With the timeline of one core: the last to finish, unless `core` is among those simulated."""
    trace, labels = result.trace, result.breakdown.labels
    cores: list[int] = np.unique(trace.tiles.core).tolist()
    shown = core if core in cores else last_core(trace)
    part = excerpt(trace, Selection(cores=(shown,)), MAX_OPS_SHOWN)
    until_us = part.window[1] / result.resolved.arch.clock_mhz
    cut = (
        f"The timeline shows the first {number_text(until_us)} us, as it has room for {MAX_OPS_SHOWN:,} ops."
    )
    others = [{"number": each, "title": core_title(trace, each)} for each in cores if each != shown]
    return {
        "title": case_title(result),
        "timeUs": result.time_us,
        "cycles": result.cycles,
        "tflops": result.tflops,
        "peakShare": result.peak_share,
        "bound": result.bound,
        "trust": result.trust.time,
        "notes": list(
            filter(None, [race_text(result), folded_note(trace), cut * (part.window[1] < trace.cycles)])
        ),
        "causesUs": {labels[cause]: time_us for cause, time_us in result.causes_us.items()},
        "pipesBusy": {name: use.busy for name, use in result.pipes.items() if use.busy},
        "buffersUsed": {
            name: use.used_bytes / use.capacity_bytes
            for name, use in result.buffers.items()
            if use.used_bytes
        },
        "coresBusy": _matrix_busy(trace),
        "roofs": roofs_of(result)._asdict(),
        "energy": _energy(result),
        "run": page_data(result, part) | {"otherCores": others},
    }


def _energy(result: Outcome) -> dict[str, Any] | None:
    if (power := result.resolved.arch.power) is None or result.energy_uj is None:
        return None
    return {
        "uj": result.energy_uj,
        "watts": result.power_w,
        "capWatts": power.cap_w,
        "clockMhz": result.clock_mhz,
        "partsUj": result.energy_parts_uj,
    }


def _matrix_busy(trace: Trace) -> dict[str, Any]:
    """For each core, a digit for each interval: the ninths of it that its mmas take."""
    rows = np.flatnonzero(of_kind(trace, "mma")[trace.template])
    cores, width = trace.program.arch.cores, _BINS + 1
    firsts = trace.core[rows].astype(np.int64) * width

    def time_after(times: Any) -> Any:
        """In each interval, the sum over the ops of the share of it that lies after their time."""
        fraction, interval = np.modf(times[rows] * (_BINS / trace.cycles))
        places = firsts + interval.astype(np.int64)
        passed = np.bincount(places, minlength=cores * width).reshape(cores, width).cumsum(axis=1)
        return passed - np.bincount(places, fraction, cores * width).reshape(cores, width)

    busy = np.clip(time_after(trace.start) - time_after(trace.release), 0, 1)[:, :_BINS]
    digits = (np.rint(busy * 9) + ord("0")).astype(np.uint8)
    shown = np.unique(trace.tiles.core).tolist() if trace.folded else list(range(cores))
    return {"cores": shown, "digits": [digits[core].tobytes().decode() for core in shown]}
