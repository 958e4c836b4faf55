"""The losses that only attention has, taken out of the general ones."""

from simgemm.program import AnyProgram
from simgemm.support.integers import ceil_div

LABELS = {
    "softmax": "waiting for the softmax",
    "special_function": "waiting for the special-function unit's exponentials",
    "turn": "waiting for a turn",
    "imbalance": "imbalance from the mask and the lengths",
    "padding": "padding, and scores that the mask hides",
}

_CAUSE_OF_ROLE = {"vector": "softmax", "special": "special_function"}


def name_pipes(program: AnyProgram, *tables: dict[str, float]) -> None:
    """Whatever a chip calls its vector and special-function pipes, they run the softmax."""
    for name, pipe in program.arch.pipes.items():
        for table in tables if (cause := _CAUSE_OF_ROLE.get(pipe.role)) else ():
            table[str(cause)] = table.get(str(cause), 0) + table.pop(name, 0)


def split_off_imbalance(program: AnyProgram, cycles: dict[str, float], even_cycles: float) -> None:
    """Of the idle cores, those that as many tiles of equal length would not have left idle."""
    if program.problem.causal or program.problem.is_ragged:
        tiles, cores = program.phases[0].census.total(), program.granted_cores
        anyway = even_cycles * (ceil_div(tiles, cores) * cores / tiles - 1)
        cycles["imbalance"] = max(0.0, cycles["idle_cores"] - anyway)
        cycles["idle_cores"] -= cycles["imbalance"]
