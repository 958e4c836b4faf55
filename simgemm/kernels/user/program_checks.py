"""The mistakes in a user's program that show without running it."""

from math import prod
from typing import Any

from simgemm.engine.prices import price_of
from simgemm.kernels.user.deadlocks import check_waits
from simgemm.kernels.user.watcher import Watcher
from simgemm.program import AnyPhase, AnyProgram, Index, Op, Script, Slot
from simgemm.program.index import extremes
from simgemm.program.ops import Drain
from simgemm.support.errors import SimgemmError


def check_program(program: AnyProgram, watcher: Watcher) -> None:
    for phase in program.phases:
        _check_rings(phase, watcher)
    for phase in program.phases:
        if not phase.has_issuer:
            raise watcher.place_of(phase).fault(
                f"The phase {phase.name!r} issues nothing. Give its each_tile a function that takes a tile."
            )
        scripts = [phase.script(shape) for shape in phase.census]
        for script in scripts:
            _check_script(phase, script, watcher)
        _check_slots_are_filled([op for script in scripts for op in script.ops], watcher)
    if program.phases:
        with watcher.place_of(program.phases[-1]).blamed():
            _check_whole_product(program)
    for phase in program.phases:
        check_waits(phase, watcher)


def _check_rings(phase: AnyPhase, watcher: Watcher) -> None:
    for ring in phase.rings:
        with watcher.place_of(ring).blamed():
            phase.program.arch.capacity_bytes(ring.buffer)
    for ring in sorted(phase.rings, key=lambda ring: -ring.slots * ring.slot_bytes):
        with watcher.place_of(ring).blamed():
            phase.check_capacity(ring.buffer)


def _check_script(phase: AnyPhase, script: Script, watcher: Watcher) -> None:
    for instruction, _ in script.instructions():
        if isinstance(instruction, Op | Drain):
            with watcher.place_of(instruction).blamed():
                phase.program.arch.pipe(instruction.pipe)
                if isinstance(instruction, Op):
                    _check_op(instruction, phase)


def _check_op(op: Op, phase: AnyPhase) -> None:
    slots = (*op.reads, *filter(None, [op.writes]))
    if op.kind == "mma":
        a, b, acc = (slot.ring for slot in (*slots[:2], slots[-1]))
        rows, columns, of_a, of_b = (
            slots[-1].axes[0],
            slots[-1].axes[1],
            set(slots[0].axes),
            set(slots[1].axes),
        )
        if (
            rows not in of_a
            or columns not in of_b
            or len(summed := of_a - {rows}) != 1
            or of_b - {columns} != summed
        ):
            raise SimgemmError(
                f"mma needs slots that hold a, b and d, in that order. {a.name!r}, {b.name!r} and "
                f"{acc.name!r} hold {a.holds.name}, {b.holds.name} and {acc.holds.name}. The first two must "
                "share one axis, and have the rows and the columns of the third."
            )
        if acc.format.name != (wanted := phase.program.problem.acc_dtype):
            raise SimgemmError(
                f"mma adds in {wanted}, but the ring {acc.name!r} holds {acc.format.name}. Give that ring "
                "dtype=self.problem.acc_dtype."
            )
    if op.kind == "vector":
        _check_function(op, phase.program.problem)
    if phase.cluster % op.multicast:
        raise SimgemmError(
            f"multicast={op.multicast} needs a cluster of a multiple of that, not {phase.cluster}."
        )
    for slot in slots:
        if slot.ring not in phase.rings:
            raise SimgemmError(f"The ring {slot.ring.name!r} belongs to another phase than {phase.name!r}.")
        _check_inside(op, slot)
    price_of(op, phase.program.arch)


def _check_function(op: Op, problem: Any) -> None:
    assert op.function is not None
    least, most = op.function.reads, op.function.reads + op.function.optional_reads
    if op.function.name == "epilogue":
        least += bool(getattr(problem, "beta", 0))
        most = least + 1
    if not least <= len(op.reads) <= most:
        raise SimgemmError(f"The function {op.function.name!r} reads {least} slots, not {len(op.reads)}.")


def _check_inside(op: Op, slot: Slot) -> None:
    """Places that depend on a tile's columns are checked when its ops are walked."""
    counts = [count for count in op.loop_counts if not isinstance(count, Index)]
    if len(counts) < len(op.loop_counts) or any(
        isinstance(at, Index) and at.columns for at in (slot.row, slot.column)
    ):
        return
    ring, (rows, columns) = slot.ring, slot.extent(op.size)
    (top, lowest), (left, rightmost) = (extremes(at, counts) for at in (slot.row, slot.column))
    if min(top, left) < 0 or lowest + rows > ring.shape[0] or rightmost + columns > ring.shape[1]:
        raise SimgemmError(
            f"The {op.kind} touches rows {top}:{lowest + rows} and columns {left}:{rightmost + columns} of "
            f"{ring.name!r}, whose slots are {ring.shape[0]} x {ring.shape[1]}. An op covers all of the "
            "tile's m, n and k unless it is given a part, such as k=(start, length)."
        )


def _check_slots_are_filled(ops: list[Op], watcher: Watcher) -> None:
    adding = [op for op in ops if op.kind == "mma" and op.start == "keep"]
    started = {op.writes.ring for op in ops if op.writes and (op.kind != "mma" or op.start != "keep")}
    for op in adding:
        if op.writes and op.writes.ring not in started:
            raise watcher.place_of(op).fault(
                f"The mma adds to {op.writes.ring.name!r}, which nothing ever sets. Give a tile's first mma "
                "start='zero'."
            )
    for op in ops:
        for slot in op.reads:
            if slot.ring not in started:
                raise watcher.place_of(op).fault(
                    f"The {op.kind} reads the ring {slot.ring.name!r}, which no op ever fills."
                )


def _check_whole_product(program: AnyProgram) -> None:
    """A kernel that skips work would only look fast."""
    problem, output = program.problem, program.output
    products = stored = 0
    loaded = set()
    for op, runs in (each for phase in program.phases for each in phase.op_runs.items()):
        # `inside` is that of a loop's first iteration only.
        size = op.size if op.loop_counts else op.inside
        if op.kind == "mma":
            products += runs * prod(op.product_size(size))
        elif op.kind == "store" and op.tensor is output:
            stored += runs * prod(output.extent(size))
        elif op.kind == "load" and op.tensor:
            loaded.add(op.tensor.name)
    if not stored:
        raise SimgemmError(
            f"No op of this phase stores the output {output.name}. End each tile with a store."
        )
    for name in program.inputs:
        if name not in loaded:
            raise SimgemmError(f"The case has the input {name}, but no op loads it.")
    elements = output.matrices * prod(output.shape) - problem.padding_elements
    for done, needed, what in (
        (stored, elements, f"stores {{}} of the {{}} elements of {output.name}"),
        (products, int(problem.macs), "issues {} of the {} multiply-adds"),
    ):
        if done < needed:
            raise SimgemmError(
                f"The kernel {what.format(f'{done:,}', f'{needed:,}')}. Its tiles must cover m, n and the "
                "batch, and their ops all of k, with a short last step."
            )
