"""Where a memory level lies that an arch adds to those it inherits."""

import re
from collections.abc import Mapping
from math import inf
from typing import Any

from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import squeeze

_MAIN_MEMORY = re.compile(r"([dv]?ram|hbm|(g|lp)?ddr|gm|gmem|global|main)(\d[ex]?|memory)?")

Levels = Mapping[str, Any]
"""Each level's table as a file has it, not yet checked."""


def names_main_memory(name: str) -> bool:
    """Also with its generation, as in hbm3e."""
    return _MAIN_MEMORY.fullmatch(squeeze(name)) is not None


def in_order(levels: Levels, inherited: list[str], where: str) -> dict[str, Any]:
    """Nearest first: a new level goes before any that more cores share, or that holds more."""
    *order, main = inherited
    for name in [name for name in levels if name not in inherited]:
        cores, capacity = _reach(levels[name])
        if _reach(levels[main])[1] and not capacity:
            # The old main memory has a size, and so is a cache of the new one.
            order, main = [*order, main], name
            continue
        if not capacity and names_main_memory(name):
            raise SimgemmError(
                f"memory.{name} ({where}) would be a second main memory. Did you mean memory.{main}? "
                "If one caches the other, give that one capacity_bytes."
            )
        farther = (at for at, other in enumerate(order) if _reach(levels[other]) > (cores, capacity or inf))
        order.insert(next(farther, len(order)), name)
    return {name: levels[name] for name in (*order, main)}


def _reach(level: Any) -> tuple[float, float]:
    """The cores that share a copy, and its bytes. Whatever is no number is refused later."""
    table = level if isinstance(level, dict) else {}
    numbers = {key: value for key, value in table.items() if isinstance(value, int | float)}
    return numbers.get("shared_by_cores", inf), numbers.get("capacity_bytes", 0)
