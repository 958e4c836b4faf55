"""As much of a run as a file has room for: whole cores if possible, and the words to say what is missing."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.support.errors import SimgemmError
from simgemm.views.captions import folded_note
from simgemm.views.selection import Selection, Window, cores_phrase, last_core
from simgemm.views.text import number_text


class Excerpt(NamedTuple):
    kept: Array
    """Whether each op of the trace is in it."""
    cores: list[int]
    window: Window
    notes: list[str]


def excerpt(trace: Trace, selection: Selection, most_ops: int) -> Excerpt:
    since, until = selection.window(trace)
    inside = (trace.end >= since) & (trace.start <= until)
    counts, first = np.bincount(trace.core[inside], minlength=trace.program.arch.cores), last_core(trace)
    wanted = sorted((core for core in selection.cores_or_all(trace) if counts[core]), key=first.__ne__)
    if not wanted:
        raise SimgemmError("No op runs in the chosen window on the chosen cores. Choose a wider window.")
    cores = sorted(wanted[: max(1, int(np.searchsorted(np.cumsum(counts[wanted]), most_ops, "right")))])
    kept = inside & np.isin(trace.core, cores)
    rows = np.flatnonzero(kept)
    if len(rows) > most_ops:
        later = rows[np.argsort(trace.start[rows], kind="stable")[most_ops:]]
        kept[later], until = False, float(trace.start[later[0]])

    notes = [folded_note(trace)] if trace.folded else []
    if not kept.all():
        clock_mhz = trace.program.arch.clock_mhz
        notes.append(
            f"This shows only part of the run: {kept.sum():,} of {len(trace):,} ops (at most {most_ops:,} "
            f"fit), on {cores_phrase(cores)} from {number_text(since / clock_mhz)} "
            f"to {number_text(until / clock_mhz)} us. --view-cores and --view-window choose the part."
        )
    return Excerpt(kept, cores, (since, until), notes)
