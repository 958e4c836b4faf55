"""Walking an extent in steps, where the first and the last step may differ from the rest."""

from collections.abc import Iterator

from simgemm.program import Index, Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div

Step = tuple[Position, int, bool, bool]
"""(number, length, is first, is last)"""


def walk(
    tile: Tile, extent: int, step: int, *, first_apart: bool = False, last_apart: bool = False
) -> Iterator[Step]:
    """The pieces of an extent, with the alike ones as one loop."""
    count = ceil_div(extent, step)
    last_apart = last_apart or extent % step > 0
    if first_apart or count == 1:
        yield 0, min(step, extent), True, count == 1
    if count == 1:
        return
    if alike := count - first_apart - last_apart:
        with tile.loop(alike) as counter:
            yield counter + int(first_apart), step, False, False
    if last_apart:
        yield count - 1, extent - (count - 1) * step, False, True


def first_rest_last(tile: Tile, steps: Position) -> Iterator[Step]:
    """The same for a count of steps, which must be at least 2 if it is a column."""
    if not isinstance(steps, Index):
        yield from walk(tile, steps, 1, first_apart=True, last_apart=True)
        return
    yield 0, 1, True, False
    with tile.loop(steps - 2) as counter:
        yield counter + 1, 1, False, False
    yield steps - 1, 1, False, True
