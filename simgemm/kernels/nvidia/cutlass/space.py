"""The tilings that are worth trying among those that CUTLASS builds."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from simgemm.kernels.nvidia.cutlass.rules import Build
from simgemm.kernels.nvidia.specialized import tiling
from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.orders import cutlass_swizzle
from simgemm.kernels.nvidia.specialized.params import Choices, SpecializedParams
from simgemm.kernels.nvidia.specialized.ranking import ranked_tilings
from simgemm.kernels.shared.space import combinations

_TILINGS_OF_A_SCHEDULE = 5


def cutlass_space(chip: Chip, given: Mapping[str, Any]) -> Iterator[Choices]:
    values = tiling.conventions(chip, {"tile_order": "cutlass", **given})
    if values["loads"] == "threads":
        values["epilogue"] = given.get("epilogue", "direct")
    if chip.problem.scale_group_k:
        values |= {"tile_m": 128, "tile_k": chip.problem.scale_group_k, **given}
    persistent = given.get("persistent", True)
    schedules = ("cooperative", "ping-pong") if persistent else ("cooperative",)
    for groups in combinations(given, schedule=schedules, swap_ab=(False, True), consumers=[1 + persistent]):
        for build in islice(_builds(chip, values | groups), _TILINGS_OF_A_SCHEDULE):
            most = min(build.most_stages(), tiling.auto_stages(chip, build.params.model_dump()))
            for order in combinations(given, swizzle=(1, 2, 4, 8), raster_order=("along-m", "along-n")):
                params = build.params.model_copy(update=order)
                if "swizzle" in given or cutlass_swizzle(params, *build.tiles) == params.swizzle:
                    yield params.model_dump() | {"stages": max(most, 2)}


def _builds(chip: Chip, values: Choices) -> Iterator[Build]:
    def build_of(tiles: Choices) -> Build:
        unchosen: Choices = {"stages": 2, "raster_order": "along-m"}
        return Build(chip.problem, SpecializedParams.model_construct(**unchosen | values | tiles))

    def is_legal(tiles: Choices) -> bool:
        return not any(build_of(tiles).objections_to_tile())

    ranked = ranked_tilings(chip, values, lambda m, n: is_legal({"tile_m": m, "tile_n": n}))
    return map(build_of, filter(is_legal, ranked))
