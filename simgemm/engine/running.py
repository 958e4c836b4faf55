"""Runs a program's phases one after another, and gathers their ops into a trace."""

from functools import lru_cache
from typing import Literal

import numpy as np

from simgemm.engine.deadlocks import deadlock
from simgemm.engine.droop import burst_clock_share
from simgemm.engine.engines import check_engine, engine_for, replay_on
from simgemm.engine.folding import MOST_OPS_IN_DOUBT, Fold, Folder, agree, may_fold
from simgemm.engine.limits import check_runnable
from simgemm.engine.lowered import ROW, rescale
from simgemm.engine.lowering import lower
from simgemm.engine.plan import Plan, whole_plan
from simgemm.engine.scripts import ScriptTable
from simgemm.engine.survey import Survey
from simgemm.engine.trace import PhaseRun, Trace
from simgemm.engine.traffic import find_traffic, replayed_waves
from simgemm.program import AnyPhase, AnyProgram

Folds = bool | Literal["roughly"]
"""A rough fold is kept even if it is in doubt. That serves to rank many cases before running the best."""


def run_program(
    program: AnyProgram,
    folds: Folds = False,
    engine: str | None = None,
    capped_share: float = 1,
    burst_share: float = 1,
) -> Trace:
    """Simulate every op, or if it `folds`, as few as give about the same times.

    Under a power cap, the clock is `capped_share` of a burst's, which is `burst_share` of the nominal one.
    """
    check_engine(engine)
    arch = program.arch
    launch_cycles = arch.launch_us * arch.clock_mhz
    runs, now = [], 0.0
    for phase in program.phases:
        begin = now + launch_cycles * phase.launches
        runs.append(
            _run_phase(phase, begin, program.start_cycles * phase.launches, folds, engine, capped_share)
        )
        now = runs[-1].end
    trace = Trace(program, bool(folds), launch_cycles, runs)
    if capped_share < 1:
        trace.slow_clock(capped_share * burst_share)
    elif (share := burst_clock_share(program, trace.time_us, lambda: trace.level_bytes)) < 1:
        trace.slow_clock(share)
    return trace


@lru_cache(maxsize=64)
def time_alone(body: AnyProgram) -> float:
    """The cycles of a program that stands for one op's instructions, run alone and without a launch."""
    return sum(_run_phase(phase, 0, 0, False, None).end for phase in body.phases)


def _run_phase(
    phase: AnyPhase,
    begin: float,
    start_cycles: float,
    folds: Folds,
    name: str | None,
    capped_share: float = 1,
) -> PhaseRun:
    table, waves = ScriptTable(phase, capped_share), replayed_waves(phase)
    replayed = Survey(phase, table, phase.schedule(np.arange(waves)))
    traffic = find_traffic(replayed, replay_on(name))

    def run(plan: Plan, fold: Fold | None = None) -> PhaseRun:
        lowered, ticks = lower(plan, traffic, start_cycles)
        check_runnable(phase, lowered.op_count)
        rows = np.zeros(lowered.op_count, ROW)
        core_of_tile, stuck = engine_for(lowered.op_count, name).run(lowered, rows)
        if stuck:
            raise deadlock(plan, stuck, rows["end"].max() / ticks)
        rescale(rows, 1 / ticks, begin)
        end = float(rows["end"].max(initial=begin))
        return PhaseRun(
            plan,
            rows,
            core_of_tile,
            end,
            fold.repeat(rows, core_of_tile) if fold else None,
            replayed,
            traffic,
        )

    if folds and may_fold(phase, replayed):
        folder, is_small = Folder(replayed, traffic), phase.op_count <= MOST_OPS_IN_DOUBT
        if (folds == "roughly" or not (is_small and folder.is_chancy)) and (fold := folder.smallest()):
            ran = run(fold.plan, fold)
            if folds == "roughly" or not fold.is_in_doubt(ran.rows, ran.core_of_tile):
                return ran
            if (fold.steady_waves or phase.work.is_ragged) and (fold := folder.in_all_waves()):
                longer = run(fold.plan, fold)
                if not fold.is_in_doubt(longer.rows, longer.core_of_tile):
                    return longer
                is_finer = len(longer.rows) > 2 * len(ran.rows)
                if is_finer and not fold.is_exact and agree(longer.full_end - begin, ran.full_end - begin):
                    return longer
            if not is_small:
                return run(fold.plan, fold) if (fold := folder.on_all_cores()) else ran
    if waves == phase.waves:
        return run(whole_plan(replayed))
    check_runnable(phase, phase.op_count)
    return run(whole_plan(Survey(phase, table, phase.schedule(np.arange(phase.waves)))))
