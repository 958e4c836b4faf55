"""Chips compare fairly only if each runs a tiling that suits it. When to tune, and tilings' names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from simgemm.cases.case import Request
from simgemm.cases.names import TRIPLES
from simgemm.operators import VALUE_NAMES
from simgemm.support import files
from simgemm.views.text import cell_text

MOST_POINTS_TUNED_UNASKED = 30
_SPLITS = ("split_k", "split_kv")
_FOLLOWERS = {"l0_m": "tile_m", "l0_n": "tile_n", "tile_k_b": "tile_k"}
"""Values that say nothing new while they equal another."""


def tunes_unasked(requests: Sequence[Request]) -> bool:
    """Whether these differ in a chip's numbers and leave the tiling open.

    Shipped chips as they are stand for real ones, which run what their vendor's library picks.
    """
    if any(each.given or each.problem.model_fields_set & set(_SPLITS) for each in requests):
        return False
    shipped = set(files.shipped("arch"))
    if all(each.arch_name in shipped and each.arch.changes == requests[0].arch.changes for each in requests):
        return False
    return any(each.arch.numbers() != requests[0].arch.numbers() for each in requests)


def tiling_of(case: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a case that say how its work is done."""
    return {
        name: value
        for name, value in case.items()
        if name in _SPLITS or name not in (*VALUE_NAMES, "arch", "set")
    }


def tile_text(case: Mapping[str, Any]) -> str:
    return "x".join(str(case[name]) for name in TRIPLES["tile"] if name in case)


class TilingNames:
    """Short texts for the tilings of some cases: the tile, and whatever else tells them apart."""

    def __init__(self, cases: Iterable[Mapping[str, Any]], axes: Iterable[str] = ()) -> None:
        self._swept = {part for axis in axes for part in TRIPLES.get(axis, (axis,))}
        firsts: dict[Any, dict[str, Any]] = {}
        self._moving: defaultdict[Any, set[str]] = defaultdict(set)
        for tiling in map(tiling_of, cases):
            first = firsts.setdefault(kernel := tiling.get("kernel"), tiling)
            self._moving[kernel] |= {name for name in first | tiling if tiling.get(name) != first.get(name)}
        self._names_kernel = len(firsts) > 1 and "kernel" not in self._swept

    def text(self, case: Mapping[str, Any]) -> str:
        others = [
            f"{name}={cell_text(value)}"
            for name, value in self.chosen(case).items()
            if name in self._moving[case.get("kernel")] and name not in TRIPLES["tile"]
        ]
        return " ".join(filter(None, [case["kernel"] * self._names_kernel, tile_text(case), *others]))

    def chosen(self, case: Mapping[str, Any]) -> dict[str, Any]:
        """What the kernel or the tuner chose, and no axis gave."""
        return {
            name: value
            for name, value in tiling_of(case).items()
            if name not in self._swept and value != case.get(_FOLLOWERS.get(name, ""))
        }
