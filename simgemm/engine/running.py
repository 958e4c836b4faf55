"""Runs a program's phases one after another, and gathers their ops into a trace."""

from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simgemm.engine.cores import PhaseRun
from simgemm.engine.flights import ROW, TIMES
from simgemm.engine.folding import folded_plan
from simgemm.engine.miniature import miniature_plan, suits_miniature
from simgemm.engine.plan import full_plan
from simgemm.engine.steps import StepTable
from simgemm.engine.survey import Survey
from simgemm.engine.trace import FIRST_SEMAPHORE, Tiles, Trace
from simgemm.engine.traffic import analyse
from simgemm.engine.unfolding import unfold
from simgemm.numerics.formats import Array
from simgemm.program import Items, Phase, Program
from simgemm.program.ops import Script


class _Outcome(NamedTuple):
    run: PhaseRun
    columns: dict[str, Array]
    level_bytes: Array


def run_program(program: Program, fold: bool = False) -> Trace:
    """Simulate every op, or with `fold` as few as give about the same times."""
    arch = program.arch
    launch_cycles = arch.launch_us * arch.clock_mhz
    outcomes, now = [], 0.0
    for phase in program.phases:
        outcome = (_run_folded if fold else _run_whole)(phase, arch.start_cycles if phase.launches else 0)
        for name in TIMES:
            outcome.columns[name] += now + (launch_cycles if phase.launches else 0)
        now = float(outcome.columns["end"].max())
        outcomes.append(outcome)
    trace = _gather(program, outcomes, launch_cycles, fold)
    if arch.clock_droop:
        _slow_clock(trace)
    return trace


def _slow_clock(trace: Trace) -> None:
    """The harder the matrix units work, the lower the clock. Times stay in cycles of the nominal one."""
    problem, arch = trace.program.problem, trace.program.arch
    peak_cycles = problem.flops / arch.peak_tflops(problem.dtype) / 1e6 * arch.clock_mhz
    trace.clock_share = 1 - arch.clock_droop * (peak_cycles / float(trace.end.max())) ** 2
    for name in TIMES:
        times = getattr(trace, name)
        times += (times - trace.launch_cycles) * (1 / trace.clock_share - 1)


def _run_whole(phase: Phase, start_cycles: float) -> _Outcome:
    traffic = analyse(phase)
    plan = full_plan(phase, traffic)
    run = PhaseRun(phase, plan, StepTable(phase, traffic.streams, time_body), skips=False)
    run.run(start_cycles)
    by_script: dict[Script, list[int]] = {}
    for tile, script in enumerate(run.scripts):
        by_script.setdefault(script, []).append(tile)
    level_bytes = [
        run.table[script].level_bytes(plan.traffic[plan.traffic_row[tiles]]).sum(axis=0)
        for script, tiles in by_script.items()
    ]
    return _Outcome(run, _columns(run), np.sum(level_bytes, axis=0))


def _run_folded(phase: Phase, start_cycles: float) -> _Outcome:
    traffic = analyse(phase)
    survey = Survey(phase, traffic, StepTable(phase, traffic.streams, time_body))
    plan = (miniature_plan if suits_miniature(survey) else folded_plan)(survey, traffic)
    run = PhaseRun(phase, plan, survey.table, skips=True)
    run.run(start_cycles)
    columns = _columns(run)
    unfold(run, columns, start_cycles, survey.least_cycles())
    return _Outcome(run, columns, survey.level_bytes)


@lru_cache(maxsize=64)
def time_body(body: Program) -> float:
    """The cycles of an op's instructions, run alone and without a launch."""
    return sum(float(_run_folded(phase, 0).columns["end"].max()) for phase in body.phases)


def _columns(run: PhaseRun) -> dict[str, Array]:
    """Take over the recorded rows, in the order of issue."""
    rows, run.rows = np.frombuffer(run.rows, ROW), bytearray()
    order = np.argsort(rows["number"])
    return {name: rows[name][order] for name in ROW.names or () if name != "number"}


def _bytes_moved(program: Program, outcomes: list[_Outcome]) -> dict[str, float]:
    levels = np.sum([outcome.level_bytes for outcome in outcomes], axis=0).tolist()
    buffers: Counter[str] = Counter()
    for run, _, _ in outcomes:
        for shape, count in run.phase.census.items():
            for buffer, size in run.table[run.phase.script(shape)].buffer_bytes.items():
                buffers[buffer] += size * count
    return dict(reversed(list(zip(program.arch.memory, levels, strict=True)))) | dict(buffers)


def _gather(program: Program, outcomes: list[_Outcome], launch_cycles: float, fold: bool) -> Trace:
    runs, tables = [each.run for each in outcomes], [each.columns for each in outcomes]
    ops = templates = tiles = semaphores = blocks = 0
    last_op, placed = -1, []
    for number, (run, columns) in enumerate(zip(runs, tables, strict=True)):
        plan = run.plan
        columns["template"] += templates
        columns["tile"] += tiles
        # A phase's first ops waited for the last op of the phase before.
        columns["waited_for"] = np.where(columns["waited_for"] < 0, last_op, columns["waited_for"] + ops)
        last_op = ops + int(columns["end"].argmax())
        columns["reason"][columns["reason"] >= FIRST_SEMAPHORE] += semaphores
        block = np.zeros(len(run.scripts), np.int32)
        block[np.concatenate(plan.blocks)] = np.repeat(
            np.arange(len(plan.blocks)), list(map(len, plan.blocks))
        )
        placed.append(
            (
                np.full(len(block), number, np.int8),
                block + blocks,
                plan.cores[run.tile_cores].astype(np.int16),
                plan.core_weights[run.tile_cores],
                plan.tile_weights,
                *plan.tiles,
            )
        )
        ops += len(columns["end"])
        templates += len(run.table.templates)
        tiles += len(block)
        semaphores += len(run.semaphores)
        blocks += len(plan.blocks)
    whole: dict[str, Any] = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    phase, block, core, core_weight, weight, *items = map(np.concatenate, zip(*placed, strict=True))
    scripts = [script for run in runs for script in run.scripts]
    return Trace(
        program=program,
        folded=fold,
        launch_cycles=launch_cycles,
        **whole,
        templates=[template for run in runs for template in run.table.templates],
        semaphores=[semaphore for run in runs for semaphore in run.semaphores],
        tiles=Tiles(Items(*items), scripts, phase, block, core, core_weight, weight),
        bytes_moved=_bytes_moved(program, outcomes),
    )
