"""The values that CATLASS's examples use, and the rules by which its dynamic matmul picks among them."""

from collections.abc import Mapping
from math import gcd
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.catlass_params import allows_unit_flag, is_950
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.support.integers import ceil_div

_USUAL_TILE = (128, 256, 256)
_MOST_SPLITS = {1024: 2, 2048: 4, 4096: 8, 12287: 16}
"""Up to each k. Past the last, there may be as many as cores."""
_GB_PER_S = {512: 80, 256: 67, 128: 42, 32: 33, 1: 25}
"""One core's loads, by what the pitch in bytes is a multiple of."""
_LONGEST_PITCH, _COLLAPSED_GB_PER_S = 65535, 1
_REPACKING_GB_PER_S, _LARGE_REPACKING_GB_PER_S, _LARGE_BYTES = 30, 10, 192 << 20


def catlass_defaults(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
    """The guide's tiles, 512 and 128 bytes deep, halved where they would not fit."""
    chosen = _dynamic_choice(problem, arch, given)
    if given.get("single_core_split_k"):
        return _single_core_values(problem, arch, given)
    values = chosen | _example_values(problem, arch, chosen | dict(given))
    is_tall = isinstance(problem, Grouped) and problem.axis == "m" and problem.k > problem.n
    m, n = tiling.output_tile(
        arch, given, *((256, 128) if is_tall and not problem.dequantizes else (128, 256))
    )
    c0 = family.fractal_width(problem)
    most_k = tiling.most_tile_k(problem, tiling.room_for_data(problem, arch), given, m, n)
    if (name := given.get("full_load", "none")) != "none":
        room = (
            tiling.room_for_data(problem, arch)
            - (m if name == "a" else n) * problem.k * problem.element_bytes
        )
        most_k = int(room / problem.element_bytes) // ((n if name == "a" else m) * given.get("stages", 2))
    k = given.get("tile_k", tiling.halved_to(16 * c0, most_k, family.k_step(problem)))
    usual_l0_k = tiling.halved_to(
        4 * c0, tiling.most_l0_k(problem, arch, given, m, n), family.k_step(problem)
    )
    l0_k = tiling.given_l0_k(given) or min(k, usual_l0_k)
    k = tiling.given_depth(given, l0_k) or max(k, l0_k)
    if not (values | dict(given)).get("preload"):
        values |= tiling.scale_values(problem, arch, given, m, n, k)
    unit_flag = allows_unit_flag(problem, arch, given.get("l0c_stages", 1))
    return values | tiling.tile_values(m, n, k, l0_k) | {"blocks": arch.cores, "unit_flag": unit_flag}


def _example_values(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
    """The policy and the order of the example that shows such a kernel."""
    values: dict[str, Any] = {}
    is_grouped, splits = isinstance(problem, Grouped), max(problem.split_k, given.get("split_k", 1)) > 1
    full_load = given.get("full_load", "none")
    if isinstance(problem, Grouped):
        values = {"swizzle": 3, "swizzle_direction": int(problem.k <= problem.n or problem.axis == "k")}
    elif full_load == "b":
        values = {"swizzle_direction": 1}
    elif full_load == "none" and (problem.dequantizes or given.get("stream_k")):
        values = {"swizzle": 3, "swizzle_direction": int(problem.m <= problem.n and problem.dequantizes)}
    if is_950(arch) or given.get("preload") or splits or full_load != "none" or given.get("stages") == 1:
        return values
    if (is_grouped or problem.dequantizes or given.get("stream_k")) and not family.converts_b(problem):
        return values | {"async_preload": True, "shuffle_k": given.get("async_preload", True)}
    if given.get("padding", "none") != "none" and not (
        family.converts_b(problem) or given.get("async_preload")
    ):
        return values | {"preload": True}
    return values


def _single_core_values(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
    direction = given.get("swizzle_direction", int(problem.m <= problem.n))
    m, n = (
        given.get(f"tile_{axis}", size)
        for axis, size in zip("mn", (128, 256)[:: 1 - 2 * direction], strict=True)
    )
    l0_m, l0_n = given.get("l0_m", gcd(m, 128)), given.get("l0_n", gcd(n, 128))
    c0, stages = family.fractal_width(problem), given.get("stages", 2)
    rows = m + n * stages if direction else m * stages + n
    room = tiling.room_for_data(problem, arch) - family.ACCUMULATOR_BYTES * stages * l0_n * problem.has_bias
    k = given.get("tile_k", tiling.halved_to(32 * c0, int(room / problem.element_bytes) // rows, c0))
    l0_k = min(k, tiling.halved_to(8 * c0, tiling.most_l0_k(problem, arch, given, l0_m, l0_n), c0))
    l0_k = tiling.given_l0_k(given) or l0_k
    return tiling.tile_values(m, n, tiling.given_depth(given, l0_k) or k, l0_k) | {
        "l0_m": l0_m,
        "l0_n": l0_n,
        "l0c_stages": 2 if tiling.fits_l0c(arch, l0_m, l0_n, 2) else 1,
        "swizzle": 20,
        "swizzle_direction": direction,
        "blocks": arch.cores,
        "unit_flag": False,
    }


def _dynamic_choice(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
    """Example 102's rules, which are for 16-bit operands on A2 and A3."""
    if is_950(arch) or problem.element_bytes != 2 or not tiling.leaves_choice(problem, arch, given):
        return {}
    cores, k = given.get("blocks", arch.cores), problem.k
    tiles = ceil_div(problem.m, _USUAL_TILE[0]) * ceil_div(problem.n, _USUAL_TILE[1])
    chosen: dict[str, Any] = {}
    if "split_k" not in problem.model_fields_set:
        if (tiles <= cores // 2 and k > 5120) or (tiles <= min(2, cores // 2) and k > 1024):
            most = next((most for deepest, most in _MOST_SPLITS.items() if k <= deepest), cores)
            chosen["split_k"] = min(cores // tiles, most, ceil_div(k, _USUAL_TILE[2]))
        elif cores < tiles < 8 * cores and 0 < tiles % cores < 0.8 * cores and k > 3072:
            chosen["stream_k"] = True
    splits = chosen.get("split_k", 1)
    return chosen | {"padding": cheapest_padding(problem, tiles * splits, splits, cores)}


def cheapest_padding(problem: Problem, tasks: int, splits: int, cores: int) -> str:
    """By the library's own estimate of the busiest core's loads, and of the repacking."""
    saved_us = {}
    for name, extent, side in (("a", problem.m, _USUAL_TILE[0]), ("b", problem.n, _USUAL_TILE[1])):
        if (layout := getattr(problem, f"layout_{name}")) not in ("row", "column"):
            saved_us[name] = 0.0
            continue
        pitch = problem.k if (layout == "row") == (name == "a") else extent
        rate = next(rate for step, rate in _GB_PER_S.items() if pitch * problem.element_bytes % step < 1)
        rate = _COLLAPSED_GB_PER_S if pitch > _LONGEST_PITCH else rate
        loaded = (
            ceil_div(tasks, cores) * min(extent, side) * ceil_div(problem.k, splits) * problem.element_bytes
        )
        size = extent * problem.k * problem.element_bytes
        repacking = _LARGE_REPACKING_GB_PER_S if size > _LARGE_BYTES else _REPACKING_GB_PER_S
        saved_us[name] = (
            loaded / rate - loaded / max(_GB_PER_S.values()) - size / (2 * cores * repacking)
        ) / 1e3
    start_us = 1 + 7 * min(tasks, cores) / cores * (splits == 1)
    gains = {"none": start_us, **saved_us, "both": saved_us["a"] + saved_us["b"] - 2}
    return max(gains, key=gains.__getitem__)
