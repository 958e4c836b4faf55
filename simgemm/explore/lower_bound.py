"""A time that a program cannot beat, from its ops' prices alone, without running it.

Each pipe, agent, ring and memory level does one thing at a time, so a phase lasts at least as long as the
busiest of them. The matrix unit can start only after a load, and a store must follow it.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

from simgemm.arch import Arch
from simgemm.engine.droop import burst_clock_share
from simgemm.engine.prices import Price, price_key, price_of
from simgemm.program import AnyPhase, AnyProgram, Op, Script
from simgemm.program.index import Index, Position
from simgemm.program.ops import Instruction, Loop, Spend
from simgemm.support.integers import ceil_div

FOLDING_MARGIN = 0.015
"""The bound holds for the full run. It is lowered by this share, since an estimate may fall short of that."""

Resource = tuple[str, Any]


def lower_bound_us(program: AnyProgram) -> float:
    arch = program.arch
    launch_cycles = arch.launch_us * arch.clock_mhz + program.start_cycles
    cycles = sum(
        launch_cycles * phase.launches + _phase_cycles(phase) * (1 - FOLDING_MARGIN)
        for phase in program.phases
    )
    time_us = cycles / arch.clock_mhz
    return arch.launch_us + (time_us - arch.launch_us) / burst_clock_share(program, time_us)


def _phase_cycles(phase: AnyPhase) -> float:
    arch = phase.program.arch
    loads: defaultdict[Resource, list[tuple[float, int]]] = defaultdict(list)
    ends = []
    prices: dict[Hashable, Price] = {}
    for shape, tiles in phase.census.items():
        demands, fill_and_drain = _tile_needs(phase.script(shape), arch, prices)
        if phase.looks_ahead and phase.tiles_per_block > 1:
            # A block's later tiles may have less to do than its first.
            later, _ = _tile_needs(phase.script(shape, first=False), arch, prices)
            for (kind, name), cycles in demands.items():
                demands[kind, name] = min(cycles, later.get((kind, name), 0))
        ends.append(fill_and_drain)
        if phase.tiles_per_block == 1:
            multiplying = (cycles for (kind, _), cycles in demands.items() if kind == "matrix")
            demands["block", None] = fill_and_drain + max(multiplying, default=0)
        for resource, cycles in demands.items():
            loads[resource].append((cycles, tiles))

    least = 0.0
    for (kind, name), costs in loads.items():
        if kind == "level":
            sharing = arch.memory[name].shared_by_cores or arch.cores
            cycles = sum(cost * tiles for cost, tiles in costs) / ceil_div(arch.cores, sharing)
        elif kind in ("pipe", "matrix"):
            cycles = _busiest(costs, ceil_div(phase.cores, arch.pipes[name].shared_by_cores))
            cycles += min(ends) if kind == "matrix" else 0
        else:
            cycles = _busiest(costs, phase.lanes)
        least = max(least, cycles)
    return least


def _busiest(costs: list[tuple[float, int]], servers: int) -> float:
    """The most that one server must do, however tiles of these (cost, count) are shared out."""
    most, count = sum(cost * tiles for cost, tiles in costs) / servers, 0
    for cost, tiles in sorted(costs, reverse=True):
        count += tiles
        most = max(most, ceil_div(count, servers) * cost)
    return most


def _tile_needs(
    script: Script, arch: Arch, known: dict[Hashable, Price]
) -> tuple[dict[Resource, float], float]:
    prices: dict[Op, Price] = {}
    for op in script.ops:
        if (key := price_key(op)) not in known:
            known[key] = _least_price(op, arch)
        prices[op] = known[key]
    return _demands(script, prices, arch), _fill_and_drain(prices)


def _least_runs(counts: Sequence[Position]) -> int:
    """A loop whose count is a column may not run at all."""
    return prod(0 if isinstance(count, Index) else count for count in counts)


def _least_price(op: Op, arch: Arch) -> Price:
    price = price_of(op, arch)
    if op.kind == "load" and not op.served_by:
        price.latency_cycles += next(iter(arch.memory.values())).latency_cycles
    return price


def _demands(script: Script, prices: dict[Op, Price], arch: Arch) -> dict[Resource, float]:
    """The cycles that one tile needs of each resource."""
    demands: defaultdict[Resource, float] = defaultdict(float)
    reading: dict[tuple[object, tuple[Position, ...]], float] = {}
    for op, price in prices.items():
        repeats = _least_runs(op.loop_counts)
        demands["matrix" if op.kind == "mma" else "pipe", op.pipe] += repeats * price.hold_cycles
        share = 1 / op.multicast
        for (name, level), size in zip(arch.memory.items(), price.level_bytes, strict=False):
            demands["level", name] += repeats * size * share / level.rate_bytes_per_cycle(arch.clock_mhz)
            if level.capacity_bytes or level.merge_share:
                break  # What gets past it depends on the tile order.
        for slot in op.reads:
            key = (slot.ring, op.loop_counts)
            reading[key] = min(reading.get(key, price.hold_cycles), price.hold_cycles)

    for op, price in prices.items():
        if op.kind in ("load", "move") and op.writes and not any(flag.pieces for flag in op.signal):
            ring, use = op.writes.ring, op.writes.use
            depths = use.depths if isinstance(use, Index) else set()
            # A slot is taken from the start of its filling to the end of its reading.
            taken = price.hold_cycles + price.latency_cycles + reading.get((ring, op.loop_counts), 0)
            rounds = (
                bool(_least_runs(op.loop_counts))
                * _least_runs([op.loop_counts[depth] for depth in depths])
                / ring.slots
            )
            demands["ring", ring] = max(demands["ring", ring], rounds * taken)
    for agent, instructions in script.agents.items():
        demands["agent", agent] = _own_cycles(instructions, agent, arch)
    return demands


def _own_cycles(instructions: list[Instruction], agent: str, arch: Arch) -> float:
    cycles = 0.0
    for instruction in instructions:
        if isinstance(instruction, Op):
            cycles += arch.pipes[instruction.pipe].issue_cycles
        elif isinstance(instruction, Spend):
            cycles += instruction.cycles
        elif isinstance(instruction, Loop):
            cycles += _least_runs([instruction.count]) * _own_cycles(instruction.bodies[agent], agent, arch)
    return cycles


def _fill_and_drain(prices: dict[Op, Price]) -> float:
    """The shortest load before the first mma, and the shortest store after the last."""
    lengths: dict[str, list[float]] = {"load": [], "store": []}
    for op, price in prices.items():
        if op.kind in lengths:
            trails = any(flag.pieces for flag in (*op.wait, *op.signal))
            lengths[op.kind].append(0 if trails else price.hold_cycles + price.latency_cycles)
    return sum(min(each, default=0) for each in lengths.values())
