"""The largest program that is simulated whole."""

from simgemm.program import Program

MAX_TRACE_OPS = 2_000_000
MAX_TRACE_TILES = 100_000
"""A tile costs the engine as much time and memory as many ops do."""


def limit_passed(program: Program) -> str | None:
    """The limit that keeps a program from being simulated whole, if one does."""
    if program.op_count > MAX_TRACE_OPS:
        return f"the limit of {MAX_TRACE_OPS:,}"
    if sum(phase.census.total() for phase in program.phases) > MAX_TRACE_TILES:
        return f"the limit of {MAX_TRACE_TILES:,} tiles"
    return None
