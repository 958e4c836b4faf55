"""Phases that only the vector cores work in: padding before the GEMM, and adding its parts after."""

from math import prod
from typing import Any

import numpy as np

from simgemm.kernels.ascend.cube.tile_table import TileTable, check_listable, joined
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.ascend.cube.vector_pass import Step, Sums, VectorPass
from simgemm.kernels.shared.loops import walk
from simgemm.program import Items, Phase, Program, Tensor, Tile, TileGrid
from simgemm.support.integers import ceil_div

_PADDED_LAYOUTS = {"row": "fractal-nz", "column": "fractal-zn"}
_MOST_COLUMNS = 1024
_TILES_A_CORE = 4
_PADDING_LINES = 16
_PADDING_SLOT_BYTES = 48 << 10


def add_pass(
    program: Program, name: str, vectors: VectorCores, sums: Sums, steps: list[Step], target: Tensor
) -> None:
    """All vector cores share the output, once every cube core has signalled and they have met."""
    problem = program.problem
    across = ceil_div(problem.n, _MOST_COLUMNS)
    columns = ceil_div(problem.n, across)
    rows = ceil_div(problem.m, max(1, program.granted_cores // (across * problem.batch)))
    if across * problem.batch > program.granted_cores:
        rows = ceil_div(problem.m, _TILES_A_CORE)
    work = TileGrid((problem.m, problem.n, problem.k), (rows, columns), batch=problem.batch)
    phase = program.phase(name, work, looks_ahead=True)
    dtype = (sums.tensor or target).format.name
    through = VectorPass(phase, vectors, columns, dtype, steps, target)

    def issue(tile: Tile) -> None:
        for core in vectors.cores if tile.first and not phase.launches else ():
            core.agent(tile).spend(2 * program.arch.cross_core_flag_cycles)
        through.issue(tile, sums)

    phase.each_tile(issue)


def add_padding(program: Program, names: str, vectors: VectorCores) -> dict[str, Tensor]:
    """Repack these of A and B into fractals, through UB. Returns the copies."""
    problem = program.problem
    copies, parts, pieces = {}, [], {}
    for name in names:
        tensor, layout = program.tensors[name], getattr(problem, f"layout_{name}")
        copies[name] = program.tensor(
            f"padded {name}", tensor.axes, tensor.format.name, _PADDED_LAYOUTS[layout]
        )
        lines, inner = tensor.axes[layout != "row"], tensor.axes[layout == "row"]
        room = min(_PADDING_SLOT_BYTES, program.arch.capacity_bytes("ub") // (2 * len(names)))
        width = min(getattr(problem, inner), max(1, int(room / tensor.format.bytes) // _PADDING_LINES))
        pieces[name] = {lines: _PADDING_LINES, inner: width}
        parts.append(_strips(program, pieces[name], vectors))
    kinds = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    items = joined(parts).changed(block=np.arange(len(kinds)) % program.granted_cores, start=kinds)
    work = TileTable(items, program.granted_cores)
    phase: Phase = program.phase("repack", work, blocks=program.granted_cores)
    rings = {
        (name, core): phase.ring(
            f"{name.upper()} {core.number}", name, core.ub, (piece[rows], piece[columns]), 2
        )
        for name, piece in pieces.items()
        for rows, columns in [tuple(program.tensors[name].axes)]
        for core in vectors.cores
    }

    def issue(tile: Tile) -> None:
        name = names[work.variants[tile.variant].start]
        lines = next(iter(pieces[name]))
        for core, (top, count) in zip(
            vectors.cores, vectors.shares(getattr(tile, lines), _PADDING_LINES), strict=True
        ):
            agent, ring = core.agent(tile), rings[name, core]
            for piece, height, *_ in walk(tile, count, _PADDING_LINES) if count else ():
                span: dict[str, Any] = {lines: (piece * _PADDING_LINES + top, height)}
                agent.load(core.load, ring[piece], wait=ring.free, signal=ring.full, **span)
                agent.store(
                    core.store, ring[piece], target=copies[name], wait=ring.full, signal=ring.free, **span
                )

    phase.each_tile(issue)
    return copies


def _strips(program: Program, piece: dict[str, int], vectors: VectorCores) -> Items:
    """Of one operand: a piece wide, and so long that each core gets a few. Lines come first in `piece`."""
    problem, ((lines, height), (inner, width)) = program.problem, piece.items()
    sizes = {axis: getattr(problem, axis) for axis in piece}
    unit, across = height * len(vectors.cores), ceil_div(sizes[inner], width)
    down = ceil_div(_TILES_A_CORE * program.granted_cores, across * problem.batch)
    length = ceil_div(sizes[lines], down * unit) * unit
    counts = (problem.batch, ceil_div(sizes[lines], length), across)
    check_listable(prod(counts))
    batch, *places = np.unravel_index(np.arange(prod(counts)), counts)
    columns = dict.fromkeys("mnk", batch * 0 + 1)
    for axis, place, step in zip(piece, places, (length, width), strict=True):
        columns |= {f"{axis}0": place * step, axis: np.minimum(sizes[axis] - place * step, step)}
    return Items(batch=batch, **columns)
