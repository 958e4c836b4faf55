"""What `tune` tries: the kernel's space or the user's lists, then cuts of k, then steps past an edge."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from simgemm.cases.case import Layer, Request
from simgemm.cases.names import TRIPLES, all_spellings, expand
from simgemm.explore.axes import values_of
from simgemm.explore.search import MAX_CANDIDATES, Ranking, candidates_of
from simgemm.operators import OPERATORS
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import squeeze

Candidate = dict[str, Any]
Lists = dict[str, list[Candidate]]
"""For each value that was given as a list, its choices. One of `tile` sets three values."""

_NO_TILING = {"arch", "kernel", "set", *(name for each in OPERATORS.values() for name in each.model_fields)}
_NO_TILING -= {"split_k", "split_kv"}
_SPLITS = (2, 4, 8, 16)
_SPLIT_LEADERS, _SPLIT_TILINGS = 2, 4
_MOST_TILES_A_PLACE = 6
"""With more waves than this, the last one's idle cores are worth less than any cut of k costs."""
_MOST_ROUNDS = 4
_SECONDARY = ("tile_k", "swizzle", "raster_order")
"""A large space may vary these only for its first tiles."""


def take_lists(layers: list[Layer]) -> tuple[list[Layer], Lists]:
    """The layers without the lists of a tiling's values, and those lists."""
    lists: Lists = {}
    rest: list[Layer] = []
    for layer in layers:
        values = dict(layer.values)
        for key, value in layer.items():
            name = all_spellings().get(squeeze(key), "")
            if not name or name in _NO_TILING:
                continue
            lists.pop(name, None)
            if len(choices := values_of(name, value, MAX_CANDIDATES)) > 1:
                lists[name] = [dict(expand(name, each, layer.where)) for each in choices]
                rest = [replace(each, values=_without(each, name)) for each in rest]
                del values[key]
            elif not isinstance(value, str) and name not in TRIPLES:
                values[key] = choices[0]
        rest.append(replace(layer, values=values))
    if prod(map(len, lists.values())) > MAX_CANDIDATES:
        raise SimgemmError(f"The lists of {', '.join(lists)} make more than {MAX_CANDIDATES:,} combinations.")
    return rest, lists


def _without(layer: Layer, name: str) -> dict[str, Any]:
    return {key: value for key, value in layer.items() if all_spellings().get(squeeze(key)) != name}


def search(
    ranking: Ranking,
    lists: Lists,
    advance: Callable[[float], None] = lambda _: None,
    of_library: bool = False,
) -> None:
    request = ranking.space.request
    points = [
        request.checked({name: value for part in parts for name, value in part.items()})
        for parts in product(*lists.values())
    ]
    candidates: list[Candidate] = []
    for point in points:
        candidates += (each | point for each in candidates_of(request.changed(point), of_library))
        if len(candidates) > MAX_CANDIDATES + 1:
            raise SimgemmError(
                f"With these lists there are more than the limit of {MAX_CANDIDATES:,} candidates. "
                "Shorten one, or give more values, which are then held fixed."
            )
    ranking.add(candidates, advance)
    held = {*request.given, *request.problem.model_fields_set, *points[0]}
    if ranking.leaders(1):
        ranking.add(list(_cuts_of_k(ranking, held, list(points[0]), of_library)))
        for _ in range(_MOST_ROUNDS):
            leader = ranking.leaders(1)
            ranking.add(
                [*_steps_outward(ranking, leader[0], held), *_other_choices(ranking, leader[0], held)]
            )
            if ranking.leaders(1) == leader:
                break


def _spelt_out(ranking: Ranking, at: int, held: set[str]) -> Candidate:
    """The default tiling names no value, and would not stay as it is if one changed."""
    if any(name.startswith("tile_") and name not in held for name in ranking.candidates[at]):
        return ranking.candidates[at]
    names = [*ranking.searched, *["split_k"] * ("split_k" in ranking.space.request.family.features)]
    own = {name: ranking.values[at].get(name) for name in names if name not in held}
    return {name: value for name, value in own.items() if value is not None} | ranking.candidates[at]


def _cuts_of_k(ranking: Ranking, held: set[str], listed: list[str], of_library: bool) -> Iterator[Candidate]:
    """The leaders and the kernel's own first picks for each cut, if the chip has cores left idle."""
    request, leaders = ranking.space.request, ranking.leaders(_SPLIT_LEADERS)
    phases = ranking.space.case(ranking.candidates[leaders[0]]).program.phases
    phase = max(phases, key=lambda each: each.op_count)
    if (tiles_a_place := phase.work.count / request.arch.cores / phase.resident) > _MOST_TILES_A_PLACE:
        return
    may_split = "split_k" in request.family.features and "split_k" not in held
    cuts: list[Candidate] = [
        {"split_k": count} for count in _SPLITS[: 4 if tiles_a_place <= 1 else 1] if may_split
    ]
    if "stream_k" in request.family.Params.model_fields and "stream_k" not in held:
        cuts.append({"stream_k": True} | ({"split_k": 1} if may_split else {}))
    point = {name: ranking.candidates[leaders[0]][name] for name in listed}
    for cut in cuts:
        yield from (_spelt_out(ranking, at, held) | cut for at in leaders)
        yield from (each | point | cut for each in _first_picks(request.changed(point | cut), of_library))


def _first_picks(request: Request, of_library: bool) -> list[Candidate]:
    """The default for a cut, and the first tiles of the space, each as it first comes."""
    try:
        offered = candidates_of(request, of_library)
    except SimgemmError:
        return []
    by_tile: dict[tuple[Any, ...], Candidate] = {}
    for each in offered:
        by_tile.setdefault((each.get("tile_m"), each.get("tile_n")), each)
    return list(by_tile.values())[: 1 + _SPLIT_TILINGS]


def _steps_outward(ranking: Ranking, at: int, held: set[str]) -> Iterator[Candidate]:
    """One step further in each number that the leader has at the edge of what was tried.

    The counts of splits that were tried lie far apart, so those next to the leader's are tried too.
    """
    leader = _spelt_out(ranking, at, held)
    for name in ranking.searched:
        value = ranking.values[at].get(name)
        tried = {each[name] for each in ranking.candidates if type(each.get(name)) is int}
        if name in held or type(value) is not int or len(tried) < 2 or name.startswith("cluster"):
            continue
        is_count = name.endswith("stages")
        steps = [value + 1 if is_count else value * 2] * (value >= max(tried))
        steps += [value - 1 if is_count else value // 2] * (value <= min(tried))
        if name == "split_k":
            steps = [value + max(1, value // 4), value - max(1, value // 4), value * 2] * (value > 1)
        yield from (leader | {name: step} for step in steps if step > 0)


def _other_choices(ranking: Ranking, at: int, held: set[str]) -> Iterator[Candidate]:
    leader = _spelt_out(ranking, at, held)
    for name in (name for name in _SECONDARY if name not in held):
        yield from (leader | {name: each[name]} for each in ranking.candidates if name in each)
