"""Split-K: partial sums go to a workspace, and a second phase adds them in the order of the splits."""

from typing import NamedTuple

from simgemm.kernels.shared.dequantizing import Dequantizer, side_in_groups
from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.program import Declarations, Program, Tensor, Tile, TileGrid
from simgemm.program.work import MoreColumns, TileOrder, split_evenly
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, pieces

_MAX_ROW_ELEMENTS = 1024
_RING_SLOTS = 4
_THREADS_ROW_ELEMENTS, _THREADS_IN_FLIGHT = 256, 8


class Threads(NamedTuple):
    """A reduction by a GPU's threads, which ask for many parts at once."""

    load_pipe: str
    start_cycles: float


def k_parts(program: Program, tile_k: int) -> list[tuple[int, int]]:
    problem = program.problem
    if problem.split_k > (steps := ceil_div(problem.k, tile_k)):
        raise SimgemmError(
            f"split_k = {problem.split_k} is more than the {steps} tiles of {tile_k} in k = {problem.k}."
        )
    return split_evenly(problem.k, tile_k, problem.split_k)


def equal_k_parts(program: Program, tile_k: int) -> list[tuple[int, int]]:
    """As cuBLAS cuts k: equal parts, rounded up to whole tiles, and what is left. So there may be fewer."""
    return list(
        pieces(
            program.problem.k,
            k_parts(program, tile_k)[0][1] if program.problem.split_k > 1 else program.problem.k,
        )
    )


def split_grid(
    program: Program,
    tile: tuple[int, int, int],
    order: TileOrder,
    columns: MoreColumns | None = None,
) -> TileGrid:
    """The problem's m x n x k tiles: a grid for each batch and each K split."""
    problem = program.problem
    size, parts = (problem.m, problem.n, problem.k), k_parts(program, tile[2])
    return TileGrid(size, tile[:2], batch=problem.batch, order=order, k_parts=parts, columns=columns)


def sums_dtype(problem: Problem) -> str:
    """Integer sums that are scaled along k are floats from then on."""
    return problem.epilogue_dtype if problem.scaled_k else problem.acc_dtype


def output_of_splits(program: Declarations, parts: int | None = None) -> Tensor:
    """Where the main phase stores: D itself, or a workspace with one plane for each split."""
    problem = program.problem
    if problem.split_k == 1:
        return program.tensors["d"]
    return program.tensor("partial", "mn", sums_dtype(problem), planes=parts or problem.split_k)


def add_reduction(
    program: Program, buffer: str, *, launches: bool = False, threads: Threads | None = None
) -> None:
    """Add the partial sums on the vector pipes, apply the whole epilogue, and store D."""
    problem, arch = program.problem, program.arch
    if problem.split_k == 1:
        return
    load, vector, store = arch.pipe_for("load"), arch.pipe_for("vector"), arch.pipe_for("store")
    count = program.tensors["partial"].planes
    slots, widest = _RING_SLOTS, _MAX_ROW_ELEMENTS
    if threads:
        load, slots = threads.load_pipe, min(count, _THREADS_IN_FLIGHT)
        widest = max(_THREADS_ROW_ELEMENTS, min(widest, problem.m * problem.n // arch.cores // 32 * 32))
    extras = [name for name in ("c", "bias") if name in program.tensors]
    room = (
        arch.capacity_bytes(buffer)
        * 8
        // FORMATS[problem.acc_dtype].bits
        // (slots + 2 + len(extras) + 2 * problem.scales_output)
    )
    columns = min(problem.n, widest, room)
    rows = max(
        1, min(room // columns, problem.m * problem.batch * ceil_div(problem.n, columns) // arch.cores)
    )
    rows = min(rows, problem.m)
    if problem.scales_output:
        rows = side_in_groups(rows, problem.m, problem.scale_group_m)
        columns = side_in_groups(columns, problem.n, problem.scale_group_n)
    shape = (rows, columns)
    size, first = (problem.m, problem.n, problem.k), lambda at, _: {"first": at < arch.cores}
    work = TileGrid(size, shape, batch=problem.batch, columns=first if threads else None)
    phase = program.phase("reduce", work, launches=launches)
    parts = phase.ring("partials", "partial", buffer, shape, slots)
    total = phase.ring("sum", "d", buffer, shape, 2, dtype=sums_dtype(problem))
    floats = total
    if total.format.name != problem.epilogue_dtype:
        floats = phase.ring("sum as floats", "d", buffer, shape, 2, dtype="f32", reuses=[total])
    dequantizes = floats is not total or problem.scales_output
    dequantizer = Dequantizer(phase, "the sum", buffer, shape) if dequantizes else None
    activation = ACTIVATIONS[problem.activation]
    operands = [phase.ring(name, name, buffer, (1, columns) if name == "bias" else shape) for name in extras]
    has_epilogue = bool(operands) or problem.alpha != 1 or dequantizes or bool(activation.passes)

    def issue(tile: Tile) -> None:
        agent = tile.agent("reducer")
        if threads:
            with tile.loop(tile.column("first")):
                agent.spend(threads.start_cycles)
        for ring in operands:
            agent.load(load, ring[0], wait=[ring.free], signal=[ring.full])
        if dequantizer:
            dequantizer.fetch(agent)
        agent.load(load, parts[0], plane=0, wait=[parts.free], signal=[parts.full])
        agent.vector(vector, "copy", [parts[0]], total[0], wait=[parts.full, total.free], signal=[parts.free])
        last = count - 1
        with tile.loop(last - 1) as before:
            part = parts[before + 1]
            agent.load(load, part, plane=before + 1, wait=[parts.free], signal=[parts.full])
            agent.vector(vector, "add", [total[0], part], total[0], wait=[parts.full], signal=[parts.free])
        agent.load(load, parts[last], plane=last, wait=[parts.free], signal=[parts.full])
        done = [parts.free] if has_epilogue else [parts.free, total.full]
        agent.vector(vector, "add", [total[0], parts[last]], total[0], wait=[parts.full], signal=done)
        if dequantizer:
            dequantizer.issue(agent, total[0], floats[0], (0, tile.m), (0, tile.n))
        if has_epilogue:
            reads = [floats[0], *(ring[0] for ring in operands)]
            ready, done = [ring.full for ring in operands], [total.full, *(ring.free for ring in operands)]
            passes = len(reads) + activation.passes
            agent.vector(vector, "epilogue", reads, floats[0], wait=ready, signal=done, passes=passes)
        agent.store(store, floats[0], wait=[total.full], signal=[total.free])

    phase.each_tile(issue)
