"""The largest program that is simulated whole."""

from simgemm.program import AnyPhase, AnyProgram
from simgemm.support.errors import SimgemmError

MAX_TRACE_OPS = 20_000_000
MAX_TRACE_TILES = 2_000_000
"""A tile costs the engine as much memory as several ops do."""


def limit_passed(program: AnyProgram) -> str | None:
    """The limit that keeps a program from being simulated whole, if one does."""
    if program.op_count > MAX_TRACE_OPS:
        return f"the limit of {MAX_TRACE_OPS:,}"
    if sum(phase.work.count for phase in program.phases) > MAX_TRACE_TILES:
        return f"the limit of {MAX_TRACE_TILES:,} tiles"
    return None


def check_runnable(phase: AnyPhase, ops: int) -> None:
    if ops > MAX_TRACE_OPS:
        raise SimgemmError(
            f"The phase {phase.name!r} has {ops:,} ops that folding cannot leave out; the limit is "
            f"{MAX_TRACE_OPS:,}. Use larger tiles or a smaller case."
        )
