"""Says who waits for what, when a run ends with work undone."""

from simgemm.engine.lowered import NONE, Stuck
from simgemm.engine.plan import Plan
from simgemm.support.errors import DeadlockError


def deadlock(plan: Plan, stuck: list[Stuck], cycles: float) -> DeadlockError:
    phase, table, core = plan.tiles.phase, plan.tiles.table, stuck[0].core
    agents, semaphores, pipes = list(table.agents), list(table.semaphores), list(table.arch.pipes)
    waits = []
    for each in (each for each in stuck if each.core == core):
        what = (
            f"its ops on {pipes[each.pipe]}"
            if each.semaphore == NONE
            else repr(semaphores[each.semaphore].name)
        )
        if each.op == NONE:
            waits.append(f"the agent {agents[each.agent]!r} waits for {what}")
        else:
            op = table.templates[each.op].op
            waits.append(f"{op.label!r} on {op.pipe} waits for {what}")
    advice = ""
    across = any(each.semaphore != NONE and semaphores[each.semaphore].scope == "grid" for each in stuck)
    if across and phase.blocks > phase.lanes:
        advice = f" Only {phase.lanes} of its {phase.blocks} blocks run at a time."
    return DeadlockError(
        f"Deadlock in the phase {phase.name!r} on core {plan.cores.number[core]}, after {cycles:.0f} cycles: "
        f"{'; '.join(dict.fromkeys(waits))}.{advice}"
    )
