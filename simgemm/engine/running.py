"""Runs a program's phases one after another, and gathers their ops into a trace."""

from collections import Counter
from functools import lru_cache

import numpy as np

from simgemm.engine.cores import PhaseRun
from simgemm.engine.flights import ROW
from simgemm.engine.folding import folded_plan
from simgemm.engine.plan import full_plan
from simgemm.engine.steps import StepTable
from simgemm.memory.traffic import analyse
from simgemm.numerics.formats import Array
from simgemm.program import Items, Phase, Program
from simgemm.program.ops import Script
from simgemm.trace import FIRST_SEMAPHORE, Tiles, Trace

_TIMES = ("issue", "start", "release", "end")


def run_program(program: Program, fold: bool = False) -> Trace:
    """Simulate every op, or with `fold` as few as give about the same times."""
    arch = program.arch
    launch_cycles = arch.launch_us * arch.clock_mhz
    runs, tables, now = [], [], 0.0
    for phase in program.phases:
        run = _run_phase(phase, fold, arch.start_cycles if phase.launches else 0)
        rows = _real_rows(run)
        for name in _TIMES:
            rows[name] += now + (launch_cycles if phase.launches else 0)
        now = float(rows["end"].max())
        runs.append(run)
        tables.append(rows)
    return _gather(program, runs, tables, launch_cycles, fold)


def _run_phase(phase: Phase, fold: bool, start_cycles: float) -> PhaseRun:
    traffic = analyse(phase)
    table = StepTable(phase, traffic.streams, _time_body)
    run = PhaseRun(
        phase, folded_plan(phase, traffic, table) if fold else full_plan(phase, traffic), table, fold
    )
    run.run(start_cycles)
    return run


@lru_cache(maxsize=64)
def _time_body(body: Program) -> float:
    return sum(float(_real_rows(_run_phase(phase, True, 0))["end"].max()) for phase in body.phases)


def _real_rows(run: PhaseRun) -> dict[str, Array]:
    """The recorded columns in the order of issue, with any skipped time put back."""
    rows = np.frombuffer(run.rows, ROW)
    order = np.argsort(rows["number"])
    columns = {name: rows[name][order] for name in ROW.names or () if name != "number"}
    run.rows = bytearray()
    if run.skipper is None:
        return columns
    plan, tile = run.plan, columns["tile"]
    tile_ends = np.zeros(len(run.tile_cores))
    np.maximum.at(tile_ends, tile, columns["end"])
    for core in run.cores:
        own = run.tile_cores == core.index
        if (plan.tile_weights[own] != 1).any():
            generations = plan.generations[own]
            sizes = np.bincount(generations)
            ends = np.bincount(generations, core.warp(tile_ends[own])) / sizes
            weights = np.bincount(generations, plan.tile_weights[own]) / sizes
            # Last first, so that each stretch leaves the earlier ones' times as they are.
            for at in range(len(ends) - 1, 0, -1):
                if weights[at] != 1:
                    core.warp.stretch(ends[at - 1], ends[at], (weights[at] - 1) * (ends[at] - ends[at - 1]))
        ops = own[tile]
        for name in _TIMES:
            columns[name][ops] = core.warp(columns[name][ops])
    return columns


def _bytes_moved(runs: list[PhaseRun]) -> dict[str, float]:
    arch = runs[0].phase.program.arch
    levels = np.zeros(len(arch.memory))
    buffers: Counter[str] = Counter()
    for run in runs:
        plan = run.plan
        weights = plan.tile_weights * plan.link_weights[run.tile_cores]
        by_script: dict[Script, list[int]] = {}
        for tile, script in enumerate(run.scripts):
            by_script.setdefault(script, []).append(tile)
        for script, tiles in by_script.items():
            levels += weights[tiles] @ run.table[script].level_bytes(plan.traffic)[plan.traffic_row[tiles]]
        for shape, count in run.phase.census.items():
            for buffer, size in run.table[run.phase.script(shape)].buffer_bytes.items():
                buffers[buffer] += size * count
    return dict(reversed(list(zip(arch.memory, levels.tolist(), strict=True)))) | dict(buffers)


def _gather(
    program: Program, runs: list[PhaseRun], tables: list[dict[str, Array]], launch_cycles: float, fold: bool
) -> Trace:
    bytes_moved = _bytes_moved(runs)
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
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    phase, block, core, core_weight, weight, *items = map(np.concatenate, zip(*placed, strict=True))
    scripts = [script for run in runs for script in run.scripts]
    return Trace(
        program=program,
        folded=fold,
        launch_cycles=launch_cycles,
        **columns,
        templates=[template for run in runs for template in run.table.templates],
        semaphores=[semaphore for run in runs for semaphore in run.semaphores],
        tiles=Tiles(Items(*items), scripts, phase, block, core, core_weight, weight),
        bytes_moved=bytes_moved,
    )
