"""The model once more, compiled by numba. It writes the same rows, and tests hold it to that."""

from simgemm.engine.lowered import NONE, Lowered, Ran, Stuck
from simgemm.engine.twin.processes import run_phase
from simgemm.engine.twin.state import NO_ROOM, WAITING, State, fresh_state
from simgemm.numerics.compiled.jit import call_compiled
from simgemm.numerics.formats import Array


def run(phase: Lowered, rows: Array) -> Ran:
    state = fresh_state(phase)
    call_compiled(run_phase, "the engine", phase, state, rows)
    return Ran(state.core_of_tile, _stuck(state, rows) if state.places["running"].any() else [])


def _stuck(state: State, rows: Array) -> list[Stuck]:
    stuck = []
    for agent in state.agents:
        core, name = int(agent["core"]), int(agent["name"])
        if agent["state"] == WAITING:
            stuck.append(Stuck(core, name, semaphore=int(agent["semaphore"])))
        elif agent["state"] == NO_ROOM:
            stuck.append(Stuck(core, name, pipe=int(agent["pipe"])))
    return stuck + [
        Stuck(int(pipe["core"]), NONE, int(rows["template"][pipe["queued"]]), int(pipe["semaphore"]))
        for pipe in state.pipes
        if pipe["state"] == WAITING
    ]
