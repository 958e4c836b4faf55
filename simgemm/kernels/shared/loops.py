"""Walking an extent in steps, where the first and the last step may differ from the rest."""

from collections.abc import Iterator

from simgemm.program import Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div


def walk(
    tile: Tile,
    extent: int,
    step: int,
    period: int = 1,
    *,
    first_apart: bool = False,
    last_apart: bool = False,
) -> Iterator[tuple[Position, int, bool, bool]]:
    """(number, length, is first, is last) of the pieces of an extent, with the alike ones as one loop."""
    count = ceil_div(extent, step)
    last_apart = last_apart or extent % step > 0
    if first_apart or count == 1:
        yield 0, min(step, extent), True, count == 1
    if count == 1:
        return
    if alike := count - first_apart - last_apart:
        with tile.loop(alike, period) as counter:
            yield counter + int(first_apart), step, False, False
    if last_apart:
        yield count - 1, extent - (count - 1) * step, False, True
