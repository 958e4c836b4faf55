"""Notes the line that adds each part of a user's program, and refuses a malformed part on the spot."""

from numbers import Integral

from simgemm.kernels.user.faults import Place, calling_place
from simgemm.program import Index, Op, Ring, Semaphore
from simgemm.program.agent import check_slot
from simgemm.program.ops import Drain, Signal, Wait
from simgemm.support.errors import SimgemmError

MAX_WRITTEN_OPS = 50_000


class Watcher:
    def __init__(self) -> None:
        # Each part is held, so that no other takes its id.
        self._places: dict[int, tuple[object, Place]] = {}

    def __call__(self, part: object) -> None:
        if len(self._places) >= MAX_WRITTEN_OPS:
            raise SimgemmError(
                f"The kernel writes out more than the limit of {MAX_WRITTEN_OPS:,} ops and waits. Repeat "
                "them with tile.loop, which writes them once."
            )
        place = calling_place()
        self._places[id(part)] = (part, place)
        match part:
            case Op():
                _check_op(part)
                # Races, deadlocks and views all name an op by its label.
                part.label += f", line {place.line}"
            case Wait() | Signal():
                _check_semaphores(part.semaphore)
            case Drain() if not isinstance(part.pending, Integral) or part.pending < 0:
                raise SimgemmError(f"drain cannot leave {part.pending!r} ops pending. Give 0 or more.")
            case Ring():
                if len(part.shape) != 2:
                    raise SimgemmError(f"A ring's shape is (rows, columns), not {part.shape}.")
                _check_whole(part.slots, *part.shape)

    def place_of(self, part: object) -> Place:
        return self._places[id(part)][1]


def _check_op(op: Op) -> None:
    slots = op.reads if op.kind == "store" else (*op.reads, op.writes)
    positions: list[object] = [*op.origin]
    for slot in slots:
        check_slot(slot)
        positions += (slot.use, slot.row, slot.column) if slot else ()
    _check_semaphores(*op.wait, *op.signal)
    _check_whole(*op.size)
    for position in positions:
        if not isinstance(position, Index):
            _check_whole(position)
        elif any(depth >= len(op.loop_counts) for depth in position.depths):
            raise SimgemmError(
                "The op uses the counter of a tile.loop that has ended. Indent it into the loop."
            )
        else:
            _check_whole(position.constant, *(step for _, step in position.terms))


def _check_whole(*numbers: object) -> None:
    for number in numbers:
        if not isinstance(number, int) and not isinstance(number, Integral):
            raise SimgemmError(f"Sizes, starts and slots are whole numbers, and {number!r} is not one.")


def _check_semaphores(*semaphores: object) -> None:
    for each in semaphores:
        if not isinstance(each, Semaphore):
            kind = type(each).__name__.lower()
            raise SimgemmError(
                f"Only a semaphore, such as ring.full or ring.free, can be waited for or signalled; this is "
                f"a {kind}."
            )
