"""Runs a program's blocks on real numbers, and so computes the bits that its schedule gives."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import to_storage
from simgemm.numerics.rule import Rule
from simgemm.numerics.threads import Advance, run_jobs, thread_count
from simgemm.numerics.units import unit_named
from simgemm.program import Items, Op, Phase, Program, Tensor
from simgemm.program.index import evaluate
from simgemm.program.ops import Script
from simgemm.support.errors import SimgemmError
from simgemm.values.block import BlockValues
from simgemm.values.ordering import BlockWalk, Issued, Race, RaceKey
from simgemm.values.storage import GlobalMemory

MAX_VALUE_BYTES = 8 << 30
MAX_VALUE_OPS = 50_000_000

# Below this, an op spends its time in the interpreter, where threads only get in each other's way.
_THREADED_MACS_PER_OP = 50_000
_TILES_SEARCHED_FOR_RACES = 3

_Block = tuple[int, Items, list[Script]]


def check_memory(tensors: Iterable[Tensor], batch: int) -> None:
    """Each tensor is held twice, as it was given and as it is laid out, in 4 or 8 bytes an element."""
    needed = (
        2 * batch * sum(each.planes * each.layout.span * each.format.carrier.itemsize for each in tensors)
    )
    if needed > MAX_VALUE_BYTES:
        raise SimgemmError(
            f"The values of this case need {needed / 2**30:,.1f} GiB; the limit is "
            f"{MAX_VALUE_BYTES >> 30} GiB. Use a smaller case, or ask for its time alone."
        )


def check_computable(program: Program) -> None:
    """Refuse, before any work, values that are past a limit or that the matrix unit cannot compute."""
    check_memory(program.tensors.values(), program.problem.batch)
    if program.op_count > MAX_VALUE_OPS:
        raise SimgemmError(
            f"The case has {program.op_count:,} ops; the limit for computing values is {MAX_VALUE_OPS:,}. "
            "Use larger tiles, or ask for its time alone."
        )
    for name in ("alpha", "beta") if program.problem.acc_dtype == "int32" else ():
        if not -(2**31) <= (factor := getattr(program.problem, name)) < 2**31:
            raise SimgemmError(f"{name} = {factor:g} multiplies int32 sums, so it must itself fit int32.")
    step = matrix_rule(program).step
    for op, k in _multiplications(program):
        ends_tile = evaluate(op.origin[2], [0] * len(op.loop_counts)) + op.size[2] >= k
        if op.size[2] % step and not ends_tile and op.instruction is None:
            raise SimgemmError(
                f"The kernel multiplies {op.size[2]} of k at a time, but the pipe {op.pipe} of "
                f"{program.arch.name} adds {program.problem.dtype} products in steps of {step}. "
                f"Use a tile_k that is a multiple of {step}."
            )


def matrix_rule(program: Program) -> Rule:
    """The arithmetic of the pipe on which the program multiplies."""
    problem = program.problem
    pipe = next((op.pipe for op, _ in _multiplications(program)), None) or program.arch.matrix_pipe(
        problem.dtype
    )
    return unit_named(program.arch.pipe(pipe).arithmetic).rule_for(problem.dtype, problem.acc_dtype)


def compute(program: Program, inputs: Mapping[str, Array]) -> tuple[Array, list[Race]]:
    """D as batch x m x n, and the races met. Inputs are carriers, each batch x rows x columns."""
    memory = GlobalMemory(program)
    for name, matrices in inputs.items():
        memory.fill(program.tensors[name], matrices)
    races: dict[RaceKey, Race] = {}
    for phase in program.phases:
        races = _run_phase(phase, memory) | races
    output = program.tensors["d"]
    return to_storage(memory.matrices(output), output.format), list(races.values())


def find_races(program: Program) -> list[Race]:
    """The races in the first tiles of each phase's first and last block, found without any data."""
    races: dict[RaceKey, Race] = {}
    for phase in program.phases:
        for block in sorted({0, phase.blocks - 1}):
            _, scripts = phase.first_tiles(block, _TILES_SEARCHED_FOR_RACES)
            races = BlockWalk(phase, scripts, lambda issued: None).run() | races
    return list(races.values())


def _multiplications(program: Program) -> Iterator[tuple[Op, int]]:
    """Each mma, with the k of its tile."""
    for phase in program.phases:
        for shape in phase.census:
            yield from ((op, shape.k) for op in phase.script(shape).ops if op.kind == "mma")


def _run_phase(phase: Phase, memory: GlobalMemory) -> dict[RaceKey, Race]:
    found: list[tuple[int, dict[RaceKey, Race]]] = []

    def run_block(block: _Block, advance: Advance) -> None:
        number, items, scripts = block
        values = BlockValues(phase.program, memory, items)

        def execute(issued: Issued) -> None:
            values.execute(issued)
            advance(1)

        with np.errstate(all="ignore"):
            if races := BlockWalk(phase, scripts, execute).run():
                found.append((number, races))

    worth_threads = phase.program.problem.flops / 2 >= _THREADED_MACS_PER_OP * phase.op_count
    threads = min(thread_count(), phase.blocks) if worth_threads else 1
    blocks = ((number, *phase.first_tiles(number)) for number in range(phase.blocks))
    run_jobs(f"Values ({phase.name})", phase.op_count, blocks, run_block, threads)
    races: dict[RaceKey, Race] = {}
    for _, of_block in sorted(found, key=lambda each: each[0]):
        races = of_block | races
    return races
