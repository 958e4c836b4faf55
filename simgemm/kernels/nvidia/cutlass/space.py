"""The tilings that are worth trying among those that CUTLASS builds."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import Any

from simgemm.kernels.nvidia.cutlass.rules import Build
from simgemm.kernels.nvidia.specialized import tiling
from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.orders import cutlass_swizzle
from simgemm.kernels.nvidia.specialized.params import Choices, SpecializedParams
from simgemm.kernels.nvidia.specialized.ranking import ranked_tilings
from simgemm.kernels.shared.space import combinations
from simgemm.support.integers import ceil_div

_TILINGS_OF_A_SCHEDULE = 5


def cutlass_space(chip: Chip, given: Mapping[str, Any]) -> Iterator[Choices]:
    values = tiling.conventions(chip, {"tile_order": "cutlass", **given})
    if values["loads"] == "threads":
        values["epilogue"] = given.get("epilogue", "direct")
    if chip.problem.scale_group_k:
        values |= {"tile_m": 128, "tile_k": chip.problem.scale_group_k, **given}
    persistent = given.get("persistent", True)
    schedules = ("cooperative", "ping-pong") if persistent else ("cooperative",)
    groupings = combinations(given, schedule=schedules, swap_ab=(False, True), consumers=[1 + persistent])
    found = [list(islice(_builds(chip, values | groups), _TILINGS_OF_A_SCHEDULE)) for groups in groupings]
    # Each schedule's first tiling comes before any's second. Only the very first gets every order.
    for place, build in enumerate(filter(None, chain.from_iterable(zip_longest(*found)))):
        most = min(build.most_stages(), tiling.auto_stages(chip, build.params.model_dump()))
        orders = combinations(given, swizzle=(8, 4, 2, 1), raster_order=("along-m", "along-n"))
        ordered = (build.params.model_copy(update=order) for order in orders)
        # A swizzle that pads the grid is seldom the best, so those that do not come first.
        legal = sorted(
            (
                each
                for each in ordered
                if "swizzle" in given or cutlass_swizzle(each, *build.tiles) == each.swizzle
            ),
            key=lambda each: _pads(each, build.tiles),
        )
        yield from (each.model_dump() | {"stages": max(most, 2)} for each in legal[: 1 if place else None])


def _pads(params: SpecializedParams, tiles: tuple[int, int]) -> bool:
    clusters = map(ceil_div, tiles, (params.cluster_m, params.cluster_n))
    return any(count % params.swizzle for count in clusters)


def _builds(chip: Chip, values: Choices) -> Iterator[Build]:
    def build_of(tiles: Choices) -> Build:
        unchosen: Choices = {"stages": 2, "raster_order": "along-m"}
        return Build(chip.problem, SpecializedParams.model_construct(**unchosen | values | tiles))

    def is_legal(tiles: Choices) -> bool:
        return not any(build_of(tiles).objections_to_tile())

    ranked = ranked_tilings(chip, values, lambda m, n: is_legal({"tile_m": m, "tile_n": n}))
    return map(build_of, filter(is_legal, ranked))
