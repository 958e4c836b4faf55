"""Runs a program's blocks on real numbers, and so computes the bits that its schedule gives."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import to_storage
from simgemm.numerics.rule import Rule
from simgemm.numerics.threads import Advance, run_jobs, thread_count
from simgemm.numerics.units import unit_named
from simgemm.operators.operator import AXES
from simgemm.program import AnyPhase, AnyProgram, Index, Op, Shape, Tensor
from simgemm.support.errors import DeadlockError, SimgemmError
from simgemm.values.arithmetic import Arithmetic
from simgemm.values.issued import Issued, Visit
from simgemm.values.races import Race, RaceWatch
from simgemm.values.storage import GlobalMemory
from simgemm.values.walk import Walk, visits_of

MAX_VALUE_BYTES = 8 << 30
MAX_VALUE_OPS = 50_000_000

# Below this, an op spends its time in the interpreter, where threads only get in each other's way.
_THREADED_MACS_PER_OP = 50_000
_TILES_SEARCHED_FOR_RACES = 3
_OPS_SEARCHED_ACROSS_BLOCKS = 100_000


def check_memory(tensors: Iterable[Tensor]) -> None:
    """Each tensor is held twice, as it was given and as it is laid out, in 4 or 8 bytes an element."""
    needed = 2 * sum(
        each.matrices * each.planes * each.layout.span * each.format.carrier.itemsize for each in tensors
    )
    if needed > MAX_VALUE_BYTES:
        raise SimgemmError(
            f"The values of this case need {needed / 2**30:,.1f} GiB; the limit is "
            f"{MAX_VALUE_BYTES >> 30} GiB. Use a smaller case, or ask for its time alone."
        )


def check_computable(program: AnyProgram) -> None:
    """Refuse, before any work, values that are past a limit or that the matrix unit cannot compute."""
    check_memory(program.tensors.values())
    if program.op_count > MAX_VALUE_OPS:
        raise SimgemmError(
            f"The case has {program.op_count:,} ops; the limit for computing values is {MAX_VALUE_OPS:,}. "
            "Use larger tiles, or ask for its time alone."
        )
    for name in ("alpha", "beta") if program.output.format.is_integer else ():
        if not -(2**31) <= (factor := getattr(program.problem, name)) < 2**31:
            raise SimgemmError(f"{name} = {factor:g} multiplies int32 sums, so it must itself fit int32.")
    step = matrix_rule(program).step
    for op, shape in _multiplications(program):
        along = AXES.index(op.product_axes[2])
        start, depth = op.origin[along], op.size[along]
        ends_tile = (start.constant if isinstance(start, Index) else start) + depth >= shape[along] > 0
        if depth % step and not ends_tile and op.instruction is None:
            raise SimgemmError(
                f"The kernel multiplies {depth} of {AXES[along]} at a time, but the pipe {op.pipe} of "
                f"{program.arch.name} adds {program.problem.dtype} products in steps of {step}. "
                f"Use a tile_{AXES[along]} that is a multiple of {step}."
            )


def matrix_rule(program: AnyProgram) -> Rule:
    """The arithmetic of the pipe on which the program multiplies."""
    dtype = program.rated_dtype
    pipe = next((op.pipe for op, _ in _multiplications(program)), None) or program.arch.matrix_pipe(dtype)
    return unit_named(program.arch.pipe(pipe).arithmetic).rule_for(dtype, program.problem.acc_dtype)


def compute(program: AnyProgram, inputs: Mapping[str, Array]) -> tuple[Array, list[Race]]:
    """The output and the races met. It and the inputs, which are carriers, are matrices x rows x columns."""
    memory = GlobalMemory()
    for name, matrices in inputs.items():
        memory.fill(program.tensors[name], matrices)
    races = [race for phase in program.phases for race in _run_phase(program, phase, memory)]
    return to_storage(memory.matrices(program.output), program.output.format), races


def find_races(program: AnyProgram) -> list[Race]:
    """The races in the first tiles of each phase's first two and last clusters, found without any data.

    Blocks that wait for each other across the grid are searched together, as many as a limit allows.
    """
    races = []
    for phase in program.phases:
        watch, size = RaceWatch(phase), phase.cluster
        firsts = sorted({0, min(size, phase.blocks - size), phase.blocks - size})
        groups, most = [range(first, first + size) for first in firsts], _TILES_SEARCHED_FOR_RACES
        if _waits_across_grid(phase):
            tiles = max(1, phase.work.count * _OPS_SEARCHED_ACROSS_BLOCKS // max(phase.op_count, 1))
            groups, most = (
                [range(min(phase.blocks, max(phase.lanes, tiles)))],
                max(most, tiles // phase.blocks + 1),
            )
        for blocks in groups:
            # Cut short, the walk may get stuck. The engine finds real deadlocks.
            Walk(
                phase,
                visits_of(phase, phase.tiles_of_blocks(blocks, most)),
                watch,
                lambda issued, raced: None,
            ).run()
        races += [race for _, race in watch.races.values()]
    return races


def _waits_across_grid(phase: AnyPhase) -> bool:
    return any(each.scope == "grid" for shape in phase.census for each in phase.script(shape).semaphores())


def _multiplications(program: AnyProgram) -> Iterator[tuple[Op, Shape]]:
    for phase in program.phases:
        for shape in phase.census:
            yield from ((op, shape) for op in phase.script(shape).ops if op.kind == "mma")


def _run_phase(program: AnyProgram, phase: AnyPhase, memory: GlobalMemory) -> list[Race]:
    watch, arithmetic = RaceWatch(phase), Arithmetic(program, phase, memory)

    def run_group(blocks: dict[int, list[Visit]], advance: Advance) -> None:
        def execute(issued: Issued, raced: bool) -> None:
            arithmetic.execute(issued, raced)
            advance(1)

        with np.errstate(all="ignore"):
            if not Walk(phase, blocks, watch, execute, arithmetic.forget).run():
                raise DeadlockError(f"Deadlock in the phase {phase.name!r}.")

    size = phase.blocks if _waits_across_grid(phase) else phase.cluster
    worth_threads = program.problem.macs >= _THREADED_MACS_PER_OP * phase.op_count
    # Atomic adds of different blocks must meet in one order every time.
    in_one_order = any(op.adds for op in phase.op_runs)
    threads = min(thread_count(), phase.blocks // size) if worth_threads and not in_one_order else 1
    groups = (
        visits_of(phase, phase.tiles_of_blocks(range(first, first + size)))
        for first in range(0, phase.blocks, size)
    )
    run_jobs(f"Values ({phase.name})", phase.op_count, groups, run_group, threads)
    return [race for _, race in sorted(watch.races.values(), key=lambda each: each[0])]
